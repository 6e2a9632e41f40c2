"""A randomly initialised Transformer encoder, averaged over the real tokens."""

import numpy as np
import torch
from torch import Tensor, nn

from dgsweep_trainers.architectures import settings
from dgsweep_trainers.architectures.backbone import Gates
from dgsweep_trainers.architectures.layers import Dropout, Initialiser, LayerNorm, Linear
from dgsweep_trainers.architectures.products import product
from dgsweep_trainers.architectures.word_level import WordLevel, gated
from dgsweep_trainers.architectures.word_table import Words, spread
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
        self, x: Tensor, qkv: Tensor, barrier: Tensor, gates: Gates, dropout: Dropout
    ) -> Tensor:
        """`x` is [models, batch × tokens, width], and `qkv` is `self.qkv` of it."""
        mixed = self._attend(qkv, barrier, dropout).view_as(x)
        x = self.attention_norm(dropout.in_place(self.merge(mixed)).add_(x))
        units = gated(dropout.in_place(self.expand(x)).relu_(), gates, self.gate)
        return self.output_norm(dropout.in_place(self.contract(units)).add_(x))

    def _attend(self, qkv: Tensor, barrier: Tensor, dropout: Dropout) -> Tensor:
        models, tokens = len(qkv), barrier.shape[1]
        parts = qkv.view(-1, tokens, 3, self.heads, qkv.shape[-1] // (3 * self.heads)).unbind(2)
        query, key, value = (part.transpose(1, 2).contiguous().flatten(0, 1) for part in parts)
        scores = torch.baddbmm(barrier, key, query.mT, alpha=query.shape[-1] ** -0.5)
        # Keys run down the scores and go outermost: softmax is slow over a short inner axis.
        weights = scores.transpose(0, 1).softmax(dim=0).transpose(0, 1).contiguous()
        weights = dropout(weights.view(models, -1, tokens * tokens)).view_as(scores)
        mixed = torch.bmm(weights.mT, value)
        return mixed.unflatten(0, (-1, self.heads)).transpose(1, 2).contiguous()


class Transformer(WordLevel):
    def __init__(self, job: Job) -> None:
        shape = job.architecture
        assert isinstance(shape, settings.Transformer)
        super().__init__(job, shape.dropout)
        self.width = self.vector_size
        names = [f"layer{index}" for index in range(shape.layers)]
        self.layers = nn.ModuleList(Layer(self.draw, self.width, shape, name) for name in names)
        self.gate_sizes = dict.fromkeys(names, shape.feed_forward) | {"features": self.width}
        self.heads = shape.heads
        waves = job.runtime.tensor(_sinusoids(job.settings.max_tokens, self.width))
        self._waves = waves.to(job.runtime.compute_dtype)

    def encode(self, words: Words, gates: Gates) -> Tensor:
        dtype, padding = self.runtime.compute_dtype, words.padding
        vectors, waves = words.vectors.to(dtype), self._waves[: padding.shape[-1]]
        x = spread(vectors, words.positions).add_(waves).flatten(1, 2)
        barrier = torch.where(padding, -torch.inf, 0.0).to(dtype).flatten(0, 1)
        barrier = barrier[:, None].expand(-1, self.heads, -1).flatten(0, 1)[..., None]
        for index, layer in enumerate(self.layers):
            assert isinstance(layer, Layer)
            # Distinct words and places are far fewer than tokens, except in a batch of one text.
            if index == 0 and vectors.shape[1] + len(waves) < x.shape[1]:
                weight = layer.qkv.weight.to(dtype)
                of_places = product(waves.expand(len(x), -1, -1), weight, layer.qkv.bias)
                qkv = spread(product(vectors, weight), words.positions).add_(of_places[:, None])
            else:
                qkv = layer.qkv(x)
            x = layer(x, qkv, barrier, gates, self.dropout)
        real = (~padding).to(dtype)[..., None]
        sums = (x.unflatten(1, padding.shape[1:]) * real).sum(dim=2)
        return sums.to(self.runtime.dtype) / words.lengths[..., None]

    def protection(self, used: Gates) -> dict[str, Tensor]:
        claims = {}
        for index in range(len(self.layers)):
            units = used[f"layer{index}"]
            claims[f"layers.{index}.expand.weight"] = units[:, None]
            claims[f"layers.{index}.expand.bias"] = units[:, None]
            claims[f"layers.{index}.contract.weight"] = units[..., None]
        return claims


def _sinusoids(length: int, width: int) -> np.ndarray:
    columns = np.arange(width)
    angles = np.arange(length)[:, None] / 10_000 ** (columns // 2 * 2 / width)
    return np.where(columns % 2 == 0, np.sin(angles), np.cos(angles))
