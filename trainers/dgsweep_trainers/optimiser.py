"""Optimisers over persistent gradient buffers, with clipping per member of a stack."""

from dataclasses import dataclass

import torch
from torch import Tensor

from dgsweep_trainers.settings import TrainSettings

# The defaults of Keras and TensorFlow, with which the adaptation baselines were published.
_RMSPROP_DECAY, _RMSPROP_EPSILON, _ADAGRAD_START = 0.9, 1e-6, 0.1


@dataclass(frozen=True)
class Group:
    """Parameters that are updated together."""

    decayed: list[Tensor]
    undecayed: list[Tensor]
    betas: tuple[float, float] = (0.9, 0.999)
    lr_factor: float = 1.0

    @property
    def parameters(self) -> list[Tensor]:
        return [*self.decayed, *self.undecayed]


class Optimiser:
    """Calls torch's fused kernel itself, because torch.optim cannot drop members from a stack."""

    def __init__(self, group: Group, settings: TrainSettings) -> None:
        self._group, self._settings = group, settings
        self.parameters = group.parameters
        self._renew_gradients()
        adam = self.parameters if settings.optimizer == "adamw" else []
        self._means = [torch.empty_like(parameter) for parameter in adam]
        scaled = self.parameters if settings.optimizer != "sgd" else []
        self._squares = [torch.empty_like(parameter) for parameter in scaled]
        self._steps = torch.zeros((), device=self.parameters[0].device)
        self.restart()

    def state(self) -> list[Tensor]:
        return [self._steps, *self._means, *self._squares]

    def restart(self) -> None:
        torch._foreach_zero_(self.state())
        if self._settings.optimizer == "adagrad":
            torch._foreach_add_(self._squares, _ADAGRAD_START)

    def keep(self, members: list[int]) -> None:
        """Follows the parameters, which have just been cut down to these members."""
        self._means = [mean[members] for mean in self._means]
        self._squares = [square[members] for square in self._squares]
        self._renew_gradients()

    @torch.no_grad()
    def step(self, lr: float, members: int) -> None:
        if self._settings.clip is not None:
            self._clip(self._settings.clip, members)
        self._steps += 1
        split = len(self._group.decayed)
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
            [self._steps] * len(parameters),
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
            [torch.full_like(self._steps, 1e6)] * len(parameters),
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
            [self._steps] * len(parameters),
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

    def _renew_gradients(self) -> None:
        self.gradients = [torch.zeros_like(parameter) for parameter in self.parameters]
        for parameter, gradient in zip(self.parameters, self.gradients, strict=True):
            parameter.grad = gradient
