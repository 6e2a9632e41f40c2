"""Optimisers over persistent gradient buffers, with clipping per member of a stack."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.optim.adagrad import adagrad
from torch.optim.adamw import adamw

from dgsweep_trainers.devices.torch_private import foreach_add_, foreach_mul_
from dgsweep_trainers.settings import TrainSettings
from dgsweep_trainers.state.weights import Weights, prefixed, section

# The defaults of Keras and TensorFlow, with which the adaptation baselines were published.
_RMSPROP: dict[str, Any] = {"beta2": 0.9, "eps": 1e-6}
_ADAGRAD: dict[str, Any] = {"lr_decay": 0.0, "weight_decay": 0.0, "eps": 0.0}
# The kinds of moment that each optimiser has, and their initial values.
_MOMENTS: dict[str, dict[str, float]] = {
    "adamw": {"means": 0.0, "squares": 0.0},
    "rmsprop": {"squares": 0.0},
    "adagrad": {"squares": 0.1},
    "sgd": {},
}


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

    def without(self, parameters: Iterable[Tensor]) -> "Group":
        """Returns the group less these parameters."""
        gone = set(parameters)
        kept = [[p for p in part if p not in gone] for part in (self.decayed, self.undecayed)]
        return replace(self, decayed=kept[0], undecayed=kept[1])


class Optimiser:
    """Calls torch.optim's functions, because its classes cannot drop members from a stack.

    `parameters` are those of the group that are not frozen. As in torch.optim, each has its own
    moments and step count, which are kept unchanged while it is frozen.
    """

    def __init__(self, group: Group, settings: TrainSettings) -> None:
        self._group, self._settings, self._all = group, settings, group.parameters
        self._initial = _MOMENTS[settings.optimizer]
        # By kind, and then by the parameter's index in the group.
        self._moments: dict[str, dict[int, Tensor]] = {kind: {} for kind in self._initial}
        self._steps = torch.zeros(len(self._all), device=self._all[0].device if self._all else None)
        self._arrange()

    def follow_freezing(self) -> bool:
        """Returns whether any parameter has been frozen or unfrozen since the last call."""
        if self._is_free == [parameter.requires_grad for parameter in self._all]:
            return False
        self._arrange()
        return True

    def attach_gradients(self) -> None:
        """Makes this group's buffers the gradients, which another group or `zero_grad` may undo."""
        for parameter, gradient in zip(self.parameters, self.gradients, strict=True):
            if parameter.grad is not gradient:
                parameter.grad = gradient

    def saved(self) -> Weights:
        tensors = {"steps": self._steps}
        for kind, moments in self._moments.items():
            tensors |= prefixed(kind, {str(index): moment for index, moment in moments.items()})
        return tensors

    def resume(self, saved: Weights) -> None:
        self._steps.copy_(saved["steps"])
        for kind, moments in self._moments.items():
            for name, moment in section(kind, saved).items():
                if (index := int(name)) not in moments:
                    moments[index] = torch.empty_like(self._all[index])
                moments[index].copy_(moment)

    def restart(self) -> None:
        self._steps.zero_()
        for kind, moments in self._moments.items():
            for moment in moments.values():
                moment.fill_(self._initial[kind])

    def keep(self, members: list[int]) -> None:
        """Cuts the moments down to these members, as the parameters have just been."""
        for moments in self._moments.values():
            moments |= {index: moment[members] for index, moment in moments.items()}
        self._arrange()

    @torch.no_grad()
    def step(self, lr: float, members: int) -> None:
        if self._settings.clip is not None:
            self._clip(self._settings.clip, members)
        split = self._decayed
        for part, decay in ((slice(split), self._settings.weight_decay), (slice(split, None), 0.0)):
            if self.parameters[part]:
                self._update(part, lr * self._group.lr_factor, decay)

    def _update(self, part: slice, lr: float, decay: float) -> None:
        kind, (beta1, beta2) = self._settings.optimizer, self._group.betas
        parameters, gradients = self.parameters[part], self.gradients[part]
        *moments, steps = (tensors[part] for tensors in self._state)
        shared: dict[str, Any] = {"lr": lr, "fused": True, "maximize": False}
        adam: Any = partial(adamw, parameters, gradients, amsgrad=False, **shared)
        if decay and kind != "adamw":
            foreach_mul_(parameters, 1 - lr * decay)
        if kind == "adamw":
            adam(*moments, [], steps, beta1=beta1, beta2=beta2, weight_decay=decay, eps=1e-8)
        elif kind == "rmsprop":
            # RMSprop has no fused kernel. It is Adam with the gradient as its mean, at a step too
            # late for any bias correction.
            late = list(self._steps.new_full([len(parameters)], 1e6))
            adam(gradients, *moments, [], late, beta1=0.0, weight_decay=0.0, **_RMSPROP)
        elif kind == "adagrad":
            adagrad(parameters, gradients, moments[0], steps, **_ADAGRAD, **shared)
        else:
            foreach_add_(parameters, gradients, alpha=-lr)

    def _clip(self, limit: float, members: int) -> None:
        by_member = [gradient.view(members, -1) for gradient in self.gradients]
        norms = torch.stack([gradient.norm(dim=1) for gradient in by_member]).norm(dim=0)
        scale = (limit / (norms + 1e-6)).clamp(max=1)[:, None]
        for gradient in by_member:
            gradient.mul_(scale)

    def _arrange(self) -> None:
        """Lists the parameters that are not frozen, with their gradients, moments and steps."""
        self._is_free = [parameter.requires_grad for parameter in self._all]
        free = [index for index, is_free in enumerate(self._is_free) if is_free]
        self.parameters = [self._all[index] for index in free]
        self._decayed = sum(self._is_free[: len(self._group.decayed)])
        for kind, moments in self._moments.items():
            for index in set(free) - moments.keys():
                moments[index] = torch.full_like(self._all[index], self._initial[kind])
        self._state = [[moments[index] for index in free] for moments in self._moments.values()]
        self._state.append([self._steps[index] for index in free])
        self.gradients = [torch.zeros_like(parameter) for parameter in self.parameters]
        gradients = iter(self.gradients)
        for parameter in self._all:
            parameter.grad = next(gradients) if parameter.requires_grad else None
