"""Layers with a leading model axis, initialised as their torch.nn namesakes are."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from dgsweep_trainers.runtime import Runtime
from dgsweep_trainers.streams import stream


class Initialiser:
    """Draws each member's first weights from its own seed, whatever stack it is in."""

    def __init__(self, seeds: Sequence[int], runtime: Runtime) -> None:
        self._streams = [stream(seed, "weights") for seed in seeds]
        self._runtime = runtime

    def uniform(self, bound: float, *shape: int) -> nn.Parameter:
        draws = [source.uniform(-bound, bound, shape) for source in self._streams]
        return nn.Parameter(self._runtime.tensor(np.stack(draws)))

    def constant(self, value: float, *shape: int) -> nn.Parameter:
        return nn.Parameter(self._runtime.tensor(np.full((len(self._streams), *shape), value)))


class Linear(nn.Module):
    """Maps [models, ..., inputs] to [models, ..., outputs], in the input's precision."""

    def __init__(
        self, draw: Initialiser, inputs: int, outputs: int, bound: float | None = None
    ) -> None:
        super().__init__()
        self.weight = draw.uniform(bound or inputs**-0.5, inputs, outputs)
        self.bias = draw.uniform(bound or inputs**-0.5, 1, outputs)

    def forward(self, x: Tensor) -> Tensor:
        y = torch.baddbmm(self.bias.to(x.dtype), x.flatten(1, -2), self.weight.to(x.dtype))
        return y.unflatten(1, x.shape[1:-1])


class Head(Linear):
    """Logits. Two classes share one sigmoid logit, as in the SDA paper; the other is zero."""

    def __init__(self, draw: Initialiser, inputs: int, classes: int) -> None:
        super().__init__(draw, inputs, 1 if classes == 2 else classes)

    def forward(self, x: Tensor) -> Tensor:
        logits = super().forward(x)
        return F.pad(logits, (1, 0)) if logits.shape[-1] == 1 else logits


class LayerNorm(nn.Module):
    def __init__(self, draw: Initialiser, width: int) -> None:
        super().__init__()
        self.weight = draw.constant(1.0, 1, 1, width)
        self.bias = draw.constant(0.0, 1, 1, width)

    def forward(self, x: Tensor) -> Tensor:
        normalised = F.layer_norm(x, x.shape[-1:])
        return torch.addcmul(self.bias.to(x.dtype), normalised, self.weight.to(x.dtype))


def keep_mask(like: Tensor, rate: float, generator: torch.Generator | None = None) -> Tensor:
    """A scaled dropout mask. Cutting 64-bit draws in four is five times faster than bernoulli_."""
    size = like.numel()
    bits = torch.empty((size + 3) // 4, dtype=torch.int64, device=like.device)
    draws = bits.random_(-(2**63), None, generator=generator).view(torch.int16)[:size]
    kept = torch.ge(draws, int(rate * 2**16) - 2**15, out=like.new_empty(size))
    return kept.mul_(1 / (1 - rate)).view(like.shape)


class Dropout(nn.Module):
    """Dropout in which each member has its own stream, and members with equal seeds share masks."""

    def __init__(self, rate: float, device: torch.device) -> None:
        super().__init__()
        self.rate = rate
        self._device = device if device.type == "cuda" else torch.device("cpu")
        self._seeds: list[int] = []
        self._generators: dict[int, torch.Generator] = {}

    def reseed(self, seeds: list[int]) -> None:
        self._seeds = seeds
        self._generators = {
            seed: torch.Generator(self._device).manual_seed(seed) for seed in set(seeds)
        }

    def forward(self, x: Tensor) -> Tensor:
        if not self.training or not self.rate:
            return x
        masks = {
            seed: keep_mask(x[0], self.rate, source) for seed, source in self._generators.items()
        }
        if len(masks) == 1:
            return x * masks[self._seeds[0]]
        return x * torch.stack([masks[seed] for seed in self._seeds])
