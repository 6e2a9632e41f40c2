"""Two layouts of texts end to end, and self-attention within each text for both."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

from dgsweep_trainers.architectures.encoder.activations import PIECE_WEIGHTS
from dgsweep_trainers.architectures.word_level.layers import keep_mask
from dgsweep_trainers.devices.runtime import Runtime
from dgsweep_trainers.devices.torch_private import flash_attention
from dgsweep_trainers.examples import spans, starts_of

# Texts are padded to a multiple of this, and those of one length attend together.
_LENGTH_STEP = {"cpu": 16, "cuda": 32}
# The matrix libraries prepare a kernel for each new number of rows.
_TOTAL_STEP = 128


class Packing(ABC):
    """A layout of texts, longest first, with spare rows at the end that round the total up."""

    # Whether the attention weights are computed again in the backward pass, and not kept.
    recomputes = False

    def __init__(self, lengths: np.ndarray, room: np.ndarray, total: int, heads: int) -> None:
        self.total, self.starts, self._heads = total, starts_of(room), heads
        # For each real token: its place in its text, and its row.
        self.places, self.rows = spans(0, lengths), spans(self.starts, lengths)

    @abstractmethod
    def attend_from_all(self, qkv: Tensor, dropout: float) -> Tensor:
        """Maps [rows, 3 × width] to [rows, width]."""

    @abstractmethod
    def attend_from_firsts(self, queries: Tensor, kv: Tensor, dropout: float) -> Tensor:
        """Maps one query a text, and [rows, 2 × width], to [texts, width]."""

    @abstractmethod
    def means(self, x: Tensor) -> Tensor:
        """Returns the mean of each text's real rows, [texts, width]."""


def packing_of(lengths: np.ndarray, heads: int, width: int, runtime: Runtime) -> Packing:
    kind = Unpadded if suits_flash(runtime, width // heads) else InGroups
    return kind(lengths, heads, runtime)


def suits_flash(runtime: Runtime, head_size: int) -> bool:
    return (
        runtime.device.type == "cuda"
        and runtime.compute_dtype == torch.bfloat16
        and torch.backends.cuda.is_flash_attention_available()
        and torch.cuda.get_device_capability(runtime.device) >= (8, 0)
        and head_size in range(8, 129, 8)
    )


class Unpadded(Packing):
    """FlashAttention takes all the texts in one launch. The spare rows count as one more text."""

    def __init__(self, lengths: np.ndarray, heads: int, runtime: Runtime) -> None:
        used = int(lengths.sum())
        super().__init__(lengths, lengths, (used // _TOTAL_STEP + 1) * _TOTAL_STEP, heads)
        self._bounds = runtime.tensor(np.append(self.starts, [used, self.total]).astype(np.int32))
        self._longest = max(int(lengths[0]), self.total - used)

    def attend_from_all(self, qkv: Tensor, dropout: float) -> Tensor:
        query, key, value = self._by_head(qkv, parts=3)
        return self._attend(query, key, value, self._bounds, self._longest, dropout)

    def attend_from_firsts(self, queries: Tensor, kv: Tensor, dropout: float) -> Tensor:
        [query] = self._by_head(F.pad(queries, (0, 0, 0, 1)), parts=1)
        key, value = self._by_head(kv, parts=2)
        one_each = torch.arange(len(self._bounds), dtype=torch.int32, device=kv.device)
        return self._attend(query, key, value, one_each, 1, dropout)[:-1]

    def means(self, x: Tensor) -> Tensor:
        rows = torch.arange(self.total, dtype=torch.int32, device=x.device)
        return F.embedding_bag(rows, x, self._bounds[:-1], mode="mean")[:-1]

    def _by_head(self, rows: Tensor, parts: int) -> tuple[Tensor, ...]:
        return rows.view(len(rows), parts, self._heads, -1).unbind(1)

    def _attend(
        self, query: Tensor, key: Tensor, value: Tensor, bounds: Tensor, longest: int, rate: float
    ) -> Tensor:
        return flash_attention(
            query, key, value, bounds, self._bounds, longest, self._longest, rate, False, False
        )[0].flatten(1)


class InGroups(Packing):
    """Texts of similar length are padded to one length, and attend together."""

    def __init__(self, lengths: np.ndarray, heads: int, runtime: Runtime) -> None:
        step = _LENGTH_STEP.get(runtime.device.type, 16)
        padded = -(-lengths // step) * step
        used = int(padded.sum())
        super().__init__(lengths, padded, -(-used // _TOTAL_STEP) * _TOTAL_STEP, heads)
        barrier = np.full(self.total, -np.inf)
        barrier[self.rows] = 0
        shapes = [(len(list(same)), length) for length, same in itertools.groupby(padded.tolist())]
        # The rows of each group, and last the spare rows.
        self._sizes = [count * length for count, length in shapes] + [self.total - used]
        parts = runtime.tensor(barrier).to(runtime.compute_dtype).split(self._sizes)
        # For each group: −∞ at its padding, as [texts, length].
        self._barriers = [part.view(shape) for part, shape in zip(parts, shapes, strict=False)]

    def attend_from_all(self, qkv: Tensor, dropout: float) -> Tensor:
        *groups, spare = qkv.split(self._sizes)
        attend: Callable[..., Tensor] = self._attend_within
        if self.recomputes and dropout:
            attend = partial(checkpoint, attend, use_reentrant=False)
        mixed = []
        for rows, barrier in zip(groups, self._barriers, strict=True):
            count, length = barrier.shape
            if qkv.is_cpu and dropout:
                # Masks are drawn in the order of the texts, so pieces get those of the whole.
                count = max(1, PIECE_WEIGHTS // (self._heads * length**2))
            pieces = zip(rows.split(count * length), barrier.split(count), strict=True)
            mixed += [attend(*piece, dropout) for piece in pieces]
        return torch.cat([*mixed, spare[:, : qkv.shape[1] // 3]])

    def _attend_within(self, rows: Tensor, barrier: Tensor, dropout: float) -> Tensor:
        query, key, value = self._by_head(rows, barrier.shape, parts=3)
        return _attend(query, key, value, barrier, dropout)

    def attend_from_firsts(self, queries: Tensor, kv: Tensor, dropout: float) -> Tensor:
        by_group, mixed = queries.split([len(barrier) for barrier in self._barriers]), []
        groups = zip(kv.split(self._sizes), by_group, self._barriers, strict=False)
        for rows, own_queries, barrier in groups:
            [query] = self._by_head(own_queries, (len(own_queries), 1), parts=1)
            key, value = self._by_head(rows, barrier.shape, parts=2)
            mixed.append(_attend(query, key, value, barrier, dropout))
        return torch.cat(mixed)

    def means(self, x: Tensor) -> Tensor:
        groups = zip(x.split(self._sizes), self._barriers, strict=False)
        weighted = ((rows.unflatten(0, b.shape), b.to(x.dtype).softmax(-1)) for rows, b in groups)
        return torch.cat([(rows * weights[..., None]).sum(1) for rows, weights in weighted])

    def _by_head(self, rows: Tensor, shape: tuple[int, ...], parts: int) -> tuple[Tensor, ...]:
        """Cuts [texts × length, parts × width] into `parts` of [texts, heads, length, size]."""
        by_head = rows.view(*shape, parts, self._heads, -1)
        return by_head.permute(2, 0, 3, 1, 4).contiguous().unbind()


def dropped(x: Tensor, rate: float) -> Tensor:
    if not rate:
        return x
    return x * keep_mask(x, rate) if x.is_cpu else F.dropout(x, rate)


def _attend(query: Tensor, key: Tensor, value: Tensor, barrier: Tensor, rate: float) -> Tensor:
    barrier = barrier[:, None, None]
    if rate and query.is_cpu:
        # With dropout, the CPU's fused attention falls back to float32 and bernoulli_.
        scores = torch.add(barrier, query @ key.mT, alpha=query.shape[-1] ** -0.5)
        mixed = dropped(scores.softmax(-1), rate) @ value
    else:
        mixed = F.scaled_dot_product_attention(query, key, value, barrier, rate)
    return mixed.transpose(1, 2).flatten(2).flatten(0, 1)
