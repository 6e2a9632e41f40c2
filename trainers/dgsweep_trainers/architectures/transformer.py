"""A randomly initialised Transformer encoder, averaged over the real tokens."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from dgsweep_trainers.architectures import settings
from dgsweep_trainers.architectures.backbone import Gates
from dgsweep_trainers.architectures.layers import Dropout, Initialiser, LayerNorm, Linear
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

    def forward(self, x: Tensor, barrier: Tensor, gates: Gates, dropout: Dropout) -> Tensor:
        by_head = self.qkv(x).unflatten(-1, (3, self.heads, -1)).permute(3, 0, 1, 4, 2, 5)
        query, key, value = by_head.contiguous().unbind()
        # Keys run down the scores: softmax over so short a last axis is slow.
        scores = torch.add(barrier, key @ query.mT, alpha=query.shape[-1] ** -0.5)
        mixed = dropout(scores.softmax(dim=-2)).mT @ value
        x = self.attention_norm(x + dropout(self.merge(mixed.transpose(2, 3).flatten(-2))))
        units = gated(dropout(F.relu(self.expand(x))), gates, self.gate)
        return self.output_norm(x + dropout(self.contract(units)))


class Transformer(WordLevel):
    def __init__(self, job: Job) -> None:
        shape = job.architecture
        assert isinstance(shape, settings.Transformer)
        super().__init__(job, shape.dropout)
        self.width = self.vector_size
        names = [f"layer{index}" for index in range(shape.layers)]
        self.layers = nn.ModuleList(Layer(self.draw, self.width, shape, name) for name in names)
        self.gate_sizes = dict.fromkeys(names, shape.feed_forward) | {"features": self.width}
        self._positions = job.runtime.tensor(_sinusoids(job.settings.max_tokens, self.width))

    def encode(self, words: Words, gates: Gates) -> Tensor:
        padding = words.padding
        x = spread(words.vectors, words.positions) + self._positions[: padding.shape[-1]]
        x = x.to(self.runtime.compute_dtype)
        barrier = torch.where(padding, -torch.inf, 0.0).to(x.dtype)[:, :, None, :, None]
        for layer in self.layers:
            x = layer(x, barrier, gates, self.dropout)
        real = (~padding).to(x.dtype)[..., None]
        return (x * real).sum(dim=2).to(self.runtime.dtype) / words.lengths[..., None]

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
