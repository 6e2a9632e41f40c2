"""Layers with a leading model axis, initialised as their torch.nn namesakes are."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from dgsweep_trainers.architectures.word_level.products import product
from dgsweep_trainers.devices.runtime import Runtime, sent
from dgsweep_trainers.streams import stream

# How many different rows a dropout mask can have.
_MASK_PLACES = 2**19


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
        y = product(x.flatten(1, -2), self.weight, self.bias)
        # Autograd makes writing to a view costly.
        return y if x.dim() == 3 else y.unflatten(1, x.shape[1:-1])


class Head(Linear):
    """The output layer. Two classes share one logit, as in the SDA paper, and the other is zero."""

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
        weight, bias = self.weight.to(x.dtype), self.bias.to(x.dtype)
        if len(weight) == 1:
            return F.layer_norm(x, x.shape[-1:], weight.flatten(), bias.flatten())
        shape = (len(x), *[1] * (x.dim() - 2), -1)
        return torch.addcmul(bias.view(shape), F.layer_norm(x, x.shape[-1:]), weight.view(shape))


def keep_mask(like: Tensor, rate: float, generator: torch.Generator | None = None) -> Tensor:
    """Returns a scaled dropout mask.

    Cutting 64-bit draws in four is five times faster than bernoulli_.
    """
    size = like.numel()
    bits = torch.empty((size + 3) // 4, dtype=torch.int64, device=like.device)
    draws = bits.random_(-(2**63), None, generator=generator).view(torch.int16)[:size]
    kept = torch.ge(draws, int(rate * 2**16) - 2**15, out=like.new_empty(size))
    return kept.mul_(1 / (1 - rate)).view(like.shape)


@lru_cache(maxsize=8)
def _long_mask(rate: float, size: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    draws = keep_mask(torch.empty(size, dtype=dtype), rate, torch.Generator().manual_seed(0))
    return draws.to(device)


class Dropout(nn.Module):
    """Dropout in which each member has its own stream, and members with equal seeds share masks.

    Each row of a mask is cut, at a random place, from one long mask that is drawn once. That is
    ten times faster than drawing every unit.
    """

    def __init__(self, rate: float) -> None:
        super().__init__()
        self.rate = rate
        self._seeds: list[int] = []
        self._generators: dict[int, torch.Generator] = {}

    def reseed(self, seeds: list[int]) -> None:
        self._seeds = seeds
        if self.rate:
            self._generators = {seed: torch.Generator().manual_seed(seed) for seed in set(seeds)}

    def forward(self, x: Tensor) -> Tensor:
        return x if (mask := self.mask(x)) is None else x * mask

    def in_place(self, x: Tensor) -> Tensor:
        return x if (mask := self.mask(x)) is None else x.mul_(mask)

    def mask(self, like: Tensor) -> Tensor | None:
        if not self.training or not self.rate:
            return None
        rows, width = like.shape[1:-1].numel(), like.shape[-1]
        places = {
            seed: torch.randint(_MASK_PLACES, (rows,), generator=source)
            for seed, source in self._generators.items()
        }
        seeds = self._seeds if len(places) > 1 else self._seeds[:1]
        chosen = sent(torch.cat([places[seed] for seed in seeds]), like.device)
        size = _MASK_PLACES * (2 + width // _MASK_PLACES)
        windows = _long_mask(self.rate, size, like.dtype, like.device).unfold(0, width, 1)
        return windows.index_select(0, chosen).view(len(seeds), *like.shape[1:])
