"""A randomly initialised Transformer encoder, averaged over the real tokens."""

import numpy as np
import torch
from torch import Tensor, nn

from dgsweep_trainers.architectures import settings
from dgsweep_trainers.architectures.backbone import Gates
from dgsweep_trainers.architectures.word_level.attention import Attention, Piece, piece_shapes
from dgsweep_trainers.architectures.word_level.base import WordLevel, gated
from dgsweep_trainers.architectures.word_level.layers import Dropout, Initialiser, LayerNorm, Linear
from dgsweep_trainers.architectures.word_level.products import product
from dgsweep_trainers.architectures.word_level.word_table import Words, spread_sums
from dgsweep_trainers.job import Job


class Layer(nn.Module):
    """The mathematics of nn.TransformerEncoderLayer: ReLU, and normalisation after each part."""

    def __init__(self, draw: Initialiser, width: int, shape: settings.Transformer, gate: str):
        super().__init__()
        self.heads, self.gate = shape.heads, gate
        self.qkv = Linear(draw, width, 3 * width, bound=(6 / (4 * width)) ** 0.5)
        self.merge = Linear(draw, width, width)
        nn.init.zeros_(self.qkv.bias)
        nn.init.zeros_(self.merge.bias)
        self.expand = Linear(draw, width, shape.feed_forward)
        self.contract = Linear(draw, shape.feed_forward, width)
        self.attention_norm, self.output_norm = LayerNorm(draw, width), LayerNorm(draw, width)

    def forward(
        self, x: Tensor, qkv: Tensor, pieces: list[Piece], gates: Gates, dropout: Dropout
    ) -> Tensor:
        """`x` is [models, tokens, width], and `qkv` is `self.qkv` of it."""
        mixed = Attention.apply(qkv, pieces, self.heads, dropout.mask)
        x = self.attention_norm(dropout.in_place(self.merge(mixed)).add_(x))
        units = gated(dropout.in_place(self.expand(x)).relu_(), gates, self.gate)
        return self.output_norm(dropout.in_place(self.contract(units)).add_(x))


class Transformer(WordLevel):
    def __init__(self, job: Job) -> None:
        shape = job.architecture
        assert isinstance(shape, settings.Transformer)
        super().__init__(job, shape.dropout)
        self.width = self.vector_size
        names = [f"layer{index}" for index in range(shape.layers)]
        self.layers = nn.ModuleList(Layer(self.draw, self.width, shape, name) for name in names)
        self.gate_sizes = dict.fromkeys(names, shape.feed_forward) | {"features": self.width}
        self._waves = job.runtime.tensor(_sinusoids(job.settings.max_tokens, self.width))

    def encode(self, words: Words, gates: Gates) -> Tensor:
        order, pieces, terms = self._lay_out(words)
        waves = self._waves[: words.positions.shape[-1]].to(self.runtime.compute_dtype)
        waves = waves.expand(len(terms), -1, -1)
        table = torch.cat([words.vectors.to(waves.dtype), waves], dim=1)
        x = spread_sums(table, terms)
        for index, layer in enumerate(self.layers):
            assert isinstance(layer, Layer)
            if index == 0 and table.shape[1] < x.shape[1]:
                # Projecting the words and positions is cheaper. Each takes half of the bias.
                qkv = spread_sums(product(table, layer.qkv.weight, layer.qkv.bias / 2), terms)
            else:
                qkv = layer.qkv(x)
            x = layer(x, qkv, pieces, gates, self.dropout)
        parts = x.split([p.padding[0].numel() for p in pieces], 1) if pieces[1:] else [x]
        sums = [
            (part.unflatten(1, piece.padding.shape[1:]) * _real(piece, x)).sum(dim=2)
            for part, piece in zip(parts, pieces, strict=True)
        ]
        as_given = torch.cat(sums, dim=1).take_along_dim(order.argsort(dim=1)[..., None], dim=1)
        return as_given.to(self.runtime.dtype) / words.lengths[..., None]

    def _lay_out(self, words: Words) -> tuple[Tensor, list[Piece], Tensor]:
        """Sorts the texts by length and cuts them into pieces.

        Returns:
            The order of the texts, the pieces, and each token's two rows in a table that holds each
                model's word vectors and then its position vectors.
        """
        (models, distinct), longest = words.ids.shape, words.positions.shape[-1]
        descending = np.argsort(-words.host_lengths, axis=1, kind="stable")
        lengths = np.take_along_axis(words.host_lengths, descending, axis=1).max(axis=0)
        # A GPU loses more to launching pieces than to padding.
        shapes = piece_shapes(lengths) if words.vectors.is_cpu else [(len(lengths), longest)]
        order = self.runtime.tensor(descending)
        model = torch.arange(models, device=order.device).view(-1, 1, 1)
        word_rows = words.positions.take_along_dim(order[..., None], dim=1) + model * longest
        places = torch.arange(distinct, distinct + longest, device=order.device)
        place_rows = model * (distinct + longest) + places
        rows = torch.stack([word_rows, place_rows.expand_as(word_rows)], dim=-1)
        padding = words.padding.take_along_dim(order[..., None], dim=1)
        pieces, terms, text, token = [], [], 0, 0
        for texts, tokens in shapes:
            pieces.append(Piece(token, padding[:, text : text + texts, :tokens]))
            terms.append(rows[:, text : text + texts, :tokens].flatten(1, 2))
            text, token = text + texts, token + texts * tokens
        return order, pieces, torch.cat(terms, dim=1)

    def protection(self, used: Gates) -> dict[str, Tensor]:
        claims = {}
        for index in range(len(self.layers)):
            units = used[f"layer{index}"]
            claims[f"layers.{index}.expand.weight"] = units[:, None]
            claims[f"layers.{index}.expand.bias"] = units[:, None]
            claims[f"layers.{index}.contract.weight"] = units[..., None]
        return claims


def _real(piece: Piece, like: Tensor) -> Tensor:
    return (~piece.padding).to(like.dtype)[..., None]


def _sinusoids(length: int, width: int) -> np.ndarray:
    columns = np.arange(width)
    angles = np.arange(length)[:, None] / 10_000 ** (columns // 2 * 2 / width)
    return np.where(columns % 2 == 0, np.sin(angles), np.cos(angles))
