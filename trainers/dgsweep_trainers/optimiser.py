"""Optimisers over persistent gradient buffers, with clipping per member of a stack."""

from dataclasses import dataclass

import torch
from torch import Tensor

from dgsweep_trainers.settings import TrainSettings
from dgsweep_trainers.state.weights import Weights, prefixed, section

# The defaults of Keras and TensorFlow, with which the adaptation baselines were published.
_RMSPROP_DECAY, _RMSPROP_EPSILON, _ADAGRAD_START = 0.9, 1e-6, 0.1


@dataclass(frozen=True)
class Group:
    """Parameters that one optimiser updates together.

    Attributes:
        decayed: The parameters to which `train.weight_decay` applies.
        undecayed: Those to which it does not.
        betas: AdamW's decay rates for its two moments.
        lr_factor: The factor on `train.lr` for this group.
    """

    decayed: list[Tensor]
    undecayed: list[Tensor]
    betas: tuple[float, float] = (0.9, 0.999)
    lr_factor: float = 1.0

    @property
    def parameters(self) -> list[Tensor]:
        return [*self.decayed, *self.undecayed]


class Optimiser:
    """Calls torch's fused kernel itself, because torch.optim cannot drop members from a stack.

    `parameters` are those of the group that are not frozen. As in torch.optim, each has moments
    from its first step on and a count of its own steps, which wait for it while it is frozen.
    """

    def __init__(self, group: Group, settings: TrainSettings) -> None:
        self._group, self._settings, self._all = group, settings, group.parameters
        # By place in the group.
        self._all_means: dict[int, Tensor] = {}
        self._all_squares: dict[int, Tensor] = {}
        self._all_steps = torch.zeros(
            len(self._all), device=self._all[0].device if self._all else None
        )
        self._arrange()

    def follow_freezing(self) -> bool:
        """Says whether any parameter has been frozen or unfrozen since the last call."""
        if self._is_free == [parameter.requires_grad for parameter in self._all]:
            return False
        self._arrange()
        return True

    def attach_gradients(self) -> None:
        """A parameter has a buffer in each of its groups, and `zero_grad` takes that away."""
        for parameter, gradient in zip(self.parameters, self.gradients, strict=True):
            if parameter.grad is not gradient:
                parameter.grad = gradient

    def saved(self) -> Weights:
        tensors = {"steps": self._all_steps}
        for kind, moments in (("means", self._all_means), ("squares", self._all_squares)):
            tensors |= prefixed(kind, {str(place): moment for place, moment in moments.items()})
        return tensors

    def resume(self, saved: Weights) -> None:
        self._all_steps.copy_(saved["steps"])
        for kind, moments in (("means", self._all_means), ("squares", self._all_squares)):
            for name, moment in section(kind, saved).items():
                if (place := int(name)) not in moments:
                    moments[place] = torch.empty_like(self._all[place])
                moments[place].copy_(moment)

    def restart(self) -> None:
        torch._foreach_zero_([self._all_steps, *self._all_means.values()])
        for square in self._all_squares.values():
            square.fill_(self._first_square)

    def keep(self, members: list[int]) -> None:
        """Follows the parameters, which have just been cut down to these members."""
        for moments in (self._all_means, self._all_squares):
            moments |= {place: moment[members] for place, moment in moments.items()}
        self._arrange()

    @torch.no_grad()
    def step(self, lr: float, members: int) -> None:
        if self._settings.clip is not None:
            self._clip(self._settings.clip, members)
        self._all_steps += self._increments
        split = self._decayed
        for part, decay in ((slice(split), self._settings.weight_decay), (slice(split, None), 0.0)):
            if self.parameters[part]:
                self._update(part, lr * self._group.lr_factor, decay)

    def _update(self, part: slice, lr: float, decay: float) -> None:
        parameters, gradients = self.parameters[part], self.gradients[part]
        kind, squares = self._settings.optimizer, self._squares[part]
        if kind == "adamw":
            self._adamw(part, lr, decay)
            return
        if decay:
            torch._foreach_mul_(parameters, 1 - lr * decay)
        if kind == "sgd":
            torch._foreach_add_(parameters, gradients, alpha=-lr)
            return
        if kind == "rmsprop":
            self._rmsprop(part, lr)
            return
        torch._fused_adagrad_(
            parameters,
            gradients,
            squares,
            self._steps[part],
            lr=lr,
            lr_decay=0.0,
            weight_decay=0.0,
            eps=0.0,
            maximize=False,
        )

    def _rmsprop(self, part: slice, lr: float) -> None:
        """Adam's fused kernel, with the gradient as its mean and a step too late to be debiased."""
        parameters, gradients = self.parameters[part], self.gradients[part]
        torch._fused_adamw_(
            parameters,
            gradients,
            gradients,
            self._squares[part],
            [],
            [self._all_steps.new_full((), 1e6)] * len(parameters),
            lr=lr,
            beta1=0.0,
            beta2=_RMSPROP_DECAY,
            weight_decay=0.0,
            eps=_RMSPROP_EPSILON,
            amsgrad=False,
            maximize=False,
        )

    def _adamw(self, part: slice, lr: float, decay: float) -> None:
        parameters = self.parameters[part]
        torch._fused_adamw_(
            parameters,
            self.gradients[part],
            self._means[part],
            self._squares[part],
            [],
            self._steps[part],
            lr=lr,
            beta1=self._group.betas[0],
            beta2=self._group.betas[1],
            weight_decay=decay,
            eps=1e-8,
            amsgrad=False,
            maximize=False,
        )

    def _clip(self, limit: float, members: int) -> None:
        by_member = [gradient.view(members, -1) for gradient in self.gradients]
        norms = torch.stack([gradient.norm(dim=1) for gradient in by_member]).norm(dim=0)
        scale = (limit / (norms + 1e-6)).clamp(max=1)[:, None]
        for gradient in by_member:
            gradient.mul_(scale)

    @property
    def _first_square(self) -> float:
        return _ADAGRAD_START if self._settings.optimizer == "adagrad" else 0.0

    def _arrange(self) -> None:
        """Lists, for the kernels, what belongs to the parameters that are not frozen."""
        kind = self._settings.optimizer
        self._is_free = [parameter.requires_grad for parameter in self._all]
        free = [place for place, is_free in enumerate(self._is_free) if is_free]
        self.parameters = [self._all[place] for place in free]
        self._decayed = sum(self._is_free[: len(self._group.decayed)])
        self._steps = [self._all_steps[place] for place in free]
        self._increments = self._all_steps.new_tensor(self._is_free)
        self._means = self._moments(self._all_means, free if kind == "adamw" else [], 0.0)
        scaled = free if kind != "sgd" else []
        self._squares = self._moments(self._all_squares, scaled, self._first_square)
        self.gradients = [torch.zeros_like(parameter) for parameter in self.parameters]
        gradients = iter(self.gradients)
        for parameter in self._all:
            parameter.grad = next(gradients) if parameter.requires_grad else None

    def _moments(self, known: dict[int, Tensor], places: list[int], first: float) -> list[Tensor]:
        known |= {at: torch.full_like(self._all[at], first) for at in places if at not in known}
        return [known[place] for place in places]
