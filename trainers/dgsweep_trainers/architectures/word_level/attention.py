"""Self-attention over texts that are padded in pieces of similar length."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dgsweep_trainers.architectures.word_level.products import refuse_second_derivatives
from dgsweep_trainers.devices.torch_private import softmax_backward

# A piece has a fixed cost, which this many tokens repay.
_TOKENS_PER_PIECE = 1024
# Rounding the pieces' lengths keeps the matrix library to a few compiled shapes.
_LENGTH_STEP = 16


@dataclass(frozen=True)
class Piece:
    """Texts that are padded to one length. A batch's pieces lie end to end on its token axis."""

    start: int
    padding: Tensor  # [models, texts, tokens]

    def of(self, x: Tensor) -> Tensor:
        """Returns its part of [models, all tokens, ...], as a view [models, texts, tokens, ...]."""
        shape = self.padding.shape[1:]
        return x.narrow(1, self.start, shape.numel()).unflatten(1, shape)


def piece_shapes(lengths: np.ndarray) -> list[tuple[int, int]]:
    """Returns the numbers of texts and tokens in each piece, for lengths in descending order."""
    longest = int(lengths[0])
    count = min(len(lengths), max(1, len(lengths) * longest // _TOKENS_PER_PIECE))
    return [
        (len(part), min(longest, math.ceil(part[0] / _LENGTH_STEP) * _LENGTH_STEP))
        for part in np.array_split(lengths, count)
    ]


class Attention(torch.autograd.Function):
    """Maps queries, keys and values [models, tokens, 3 × width] to [models, tokens, width].

    `dropout` gives a mask for a piece's weights, or None. Keys run down the weights and go
    outermost for the softmax, which is slow over so short an inner axis. PyTorch's own attention
    is three times slower on a CPU, and autograd would copy the heads twice as often.
    """

    @staticmethod
    def forward(
        ctx: Any,
        qkv: Tensor,
        pieces: list[Piece],
        heads: int,
        dropout: Callable[[Tensor], Tensor | None],
    ) -> Tensor:
        mixed = qkv.new_empty(*qkv.shape[:2], qkv.shape[2] // 3)
        ctx.pieces, ctx.heads, kept = pieces, heads, []
        for piece in pieces:
            parts = _by_head(piece.of(qkv), 3, heads).contiguous()
            query, key, value = parts.flatten(1, 3)
            barrier = torch.where(piece.padding, -torch.inf, 0.0).to(qkv.dtype)
            barrier = barrier[:, :, None].expand(-1, -1, heads, -1).flatten(0, 2)[..., None]
            scores = torch.baddbmm(barrier, key, query.mT, alpha=query.shape[-1] ** -0.5)
            by_key = scores.transpose(0, 1).softmax(dim=0)
            weights = scores.copy_(by_key.transpose(0, 1))
            rows = weights.view(len(qkv), len(weights) // len(qkv), -1)
            if (mask := dropout(rows)) is not None:
                rows.mul_(mask)
            result = torch.bmm(weights.mT, value).view_as(parts[:1])
            _by_head(piece.of(mixed), 1, heads).copy_(result)
            kept += [parts, by_key, weights, mask]
        ctx.save_for_backward(*kept)
        return mixed

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None, None, None]:
        refuse_second_derivatives("te")
        [gradient], kept = gradients, ctx.saved_tensors
        d_qkv = gradient.new_empty(*gradient.shape[:2], 3 * gradient.shape[2])
        for index, piece in enumerate(ctx.pieces):
            parts, by_key, weights, mask = kept[4 * index : 4 * index + 4]
            query, key, value = parts.flatten(1, 3)
            d_parts = torch.empty_like(parts)
            d_query, d_key, d_value = d_parts.flatten(1, 3)
            d_mixed = _by_head(piece.of(gradient), 1, ctx.heads).contiguous().view_as(value)
            torch.bmm(weights, d_mixed, out=d_value)
            d_weights = torch.bmm(value, d_mixed.mT)
            if mask is not None:
                d_weights.view(len(gradient), *mask.shape[1:]).mul_(mask)
            d_by_key = softmax_backward(d_weights.transpose(0, 1), by_key, 0, by_key.dtype)
            d_scores, scale = d_weights.copy_(d_by_key.transpose(0, 1)), query.shape[-1] ** -0.5
            d_query.baddbmm_(d_scores.mT, key, beta=0, alpha=scale)
            d_key.baddbmm_(d_scores, query, beta=0, alpha=scale)
            _by_head(piece.of(d_qkv), 3, ctx.heads).copy_(d_parts)
        return d_qkv, None, None, None


def _by_head(x: Tensor, parts: int, heads: int) -> Tensor:
    """Views [models, texts, tokens, all] as [parts, models, texts, heads, tokens, size]."""
    return x.unflatten(-1, (parts, heads, -1)).permute(3, 0, 1, 4, 2, 5)
