"""AdamW and SGD over persistent gradient buffers, with clipping per member of a stack."""

from dataclasses import dataclass

import torch
from torch import Tensor

from dgsweep_trainers.settings import TrainSettings


@dataclass(frozen=True)
class Group:
    """Parameters that are updated together."""

    decayed: list[Tensor]
    undecayed: list[Tensor]
    betas: tuple[float, float] = (0.9, 0.999)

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
        self._means = [torch.zeros_like(parameter) for parameter in adam]
        self._squares = [torch.zeros_like(parameter) for parameter in adam]
        self._steps = torch.zeros((), device=self.parameters[0].device)

    def state(self) -> list[Tensor]:
        return [self._steps, *self._means, *self._squares]

    def restart(self) -> None:
        torch._foreach_zero_(self.state())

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
                self._update(part, lr, decay)

    def _update(self, part: slice, lr: float, decay: float) -> None:
        parameters, gradients = self.parameters[part], self.gradients[part]
        if self._settings.optimizer == "sgd":
            if decay:
                torch._foreach_mul_(parameters, 1 - lr * decay)
            torch._foreach_add_(parameters, gradients, alpha=-lr)
            return
        torch._fused_adamw_(
            parameters,
            gradients,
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
