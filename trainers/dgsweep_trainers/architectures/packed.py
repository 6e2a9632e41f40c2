"""The forward pass of BERT, RoBERTa and DistilBERT over texts laid end to end.

It uses the stock model's own parameters, so what it trains is an ordinary Hugging Face model.
"""

import itertools
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

from dgsweep_trainers.architectures import settings
from dgsweep_trainers.architectures.layers import keep_mask
from dgsweep_trainers.examples import Texts, starts_of
from dgsweep_trainers.runtime import Runtime

# Texts are padded to a multiple of this, and those of one length attend together.
_LENGTH_STEP = {"cpu": 16, "cuda": 32}
# The CPU's matrix library compiles a kernel for each new number of rows.
_TOTAL_STEP = 128


class _Layer(NamedTuple):
    query: Any
    key: Any
    value: Any
    merge: Any
    attention_norm: Any
    expand: Any
    activation: Any
    contract: Any
    output_norm: Any
    attention_dropout: Any
    output_dropout: Any


_BERT_PARTS = attrgetter(
    *(f"attention.self.{name}" for name in ("query", "key", "value")),
    *("attention.output.dense", "attention.output.LayerNorm"),
    *("intermediate.dense", "intermediate.intermediate_act_fn", "output.dense", "output.LayerNorm"),
    *("attention.self.dropout.p", "output.dropout.p"),
)
_DISTILBERT_PARTS = attrgetter(
    *(f"attention.{name}_lin" for name in ("q", "k", "v", "out")),
    *("sa_layer_norm", "ffn.lin1", "ffn.activation", "ffn.lin2", "output_layer_norm"),
    *("attention.dropout.p", "ffn.dropout.p"),
)
_ROBERTA_FAMILY = ("roberta", "xlm-roberta", "camembert")


@dataclass(frozen=True)
class _Packing:
    # For each group of texts with one padded length: −∞ at its padding, as [texts, length].
    barriers: list[Tensor]
    # The rows of each group, and last the spare rows.
    sizes: list[int]
    starts: Tensor


class PackedEncoder:
    @classmethod
    def of(cls, model: Any, chosen: settings.Encoder, runtime: Runtime) -> "PackedEncoder | None":
        known = model.config.model_type in ("bert", "distilbert", *_ROBERTA_FAMILY)
        # Remote code may call itself BERT and compute something else.
        is_stock = type(model).__module__.startswith("transformers.models.")
        return cls(model, chosen, runtime) if known and is_stock else None

    def __init__(self, model: Any, chosen: settings.Encoder, runtime: Runtime) -> None:
        self._model, self._settings, self._runtime = model, chosen, runtime
        kind = model.config.model_type
        self._is_distilbert = kind == "distilbert"
        if self._is_distilbert:
            self._layers = [_Layer(*_DISTILBERT_PARTS(layer)) for layer in model.transformer.layer]
        else:
            self._layers = [_Layer(*_BERT_PARTS(layer)) for layer in model.encoder.layer]
        model.pooler = None
        self._heads = model.config.num_attention_heads
        self._first_position = model.config.pad_token_id + 1 if kind in _ROBERTA_FAMILY else 0

    def __call__(self, texts: Texts) -> Tensor:
        """`texts` come longest first."""
        x, packing = self._embed(texts)
        by_mean = self._settings.pooling == "mean"
        for layer in self._layers:
            # Nothing reads the last layer's output but at each text's first token.
            firsts_only = layer is self._layers[-1] and not by_mean
            if self._settings.activation_checkpointing and torch.is_grad_enabled():
                x = checkpoint(self._apply, layer, x, packing, firsts_only, use_reentrant=False)
            else:
                x = self._apply(layer, x, packing, firsts_only)
        if not by_mean:
            return x
        groups = zip(x.split(packing.sizes), packing.barriers, strict=False)
        weighted = ((rows.unflatten(0, b.shape), b.to(x.dtype).softmax(-1)) for rows, b in groups)
        return torch.cat([(rows * weights[..., None]).sum(1) for rows, weights in weighted])

    def _embed(self, texts: Texts) -> tuple[Tensor, _Packing]:
        tensor, step = self._runtime.tensor, _LENGTH_STEP.get(self._runtime.device.type, 16)
        padded = -(-texts.lengths // step) * step
        starts, total = starts_of(padded), -(-padded.sum() // _TOTAL_STEP) * _TOTAL_STEP
        offsets = np.concatenate([np.arange(length) for length in texts.lengths])
        real = np.repeat(starts, texts.lengths) + offsets
        tokens, positions = np.zeros((2, total), dtype=np.int64)
        tokens[real], positions[real] = texts.packed(), offsets + self._first_position
        barrier = np.full(total, -np.inf)
        barrier[real] = 0
        shapes = [(len(list(same)), length) for length, same in itertools.groupby(padded.tolist())]
        sizes = [count * length for count, length in shapes] + [int(total - padded.sum())]
        parts = tensor(barrier).to(self._runtime.compute_dtype).split(sizes)
        barriers = [part.view(shape) for part, shape in zip(parts, shapes, strict=False)]

        tables = self._model.embeddings
        x = tables.word_embeddings(tensor(tokens)) + tables.position_embeddings(tensor(positions))
        if not self._is_distilbert:
            x = x + tables.token_type_embeddings.weight[0]
        x = self._dropout(tables.LayerNorm(x), tables.dropout.p)
        return x, _Packing(barriers, sizes, tensor(starts))

    def _apply(self, layer: _Layer, x: Tensor, packing: _Packing, firsts_only: bool) -> Tensor:
        dtype, low = x.dtype, x.to(self._runtime.compute_dtype)
        if firsts_only:
            x = x[packing.starts]
            mixed = self._attend_from_firsts(layer, low, x.to(low.dtype), packing)
        else:
            mixed = self._attend_from_all(layer, low, packing)
        merged = self._dropout(
            _linear(mixed, layer.merge), layer.output_dropout * (not self._is_distilbert)
        )
        x = layer.attention_norm(x + merged.to(dtype))
        hidden = layer.activation(_linear(x.to(low.dtype), layer.expand))
        output = self._dropout(_linear(hidden, layer.contract), layer.output_dropout)
        return layer.output_norm(x + output.to(dtype))

    def _attend_from_all(self, layer: _Layer, x: Tensor, packing: _Packing) -> Tensor:
        *groups, spare = _linear(x, layer.query, layer.key, layer.value).split(packing.sizes)
        mixed = []
        for rows, barrier in zip(groups, packing.barriers, strict=True):
            query, key, value = self._by_head(rows, barrier.shape, parts=3)
            mixed.append(self._attend(query, key, value, barrier, layer.attention_dropout))
        return torch.cat([*mixed, spare[:, : x.shape[1]]])

    def _attend_from_firsts(
        self, layer: _Layer, x: Tensor, firsts: Tensor, packing: _Packing
    ) -> Tensor:
        groups = _linear(x, layer.key, layer.value).split(packing.sizes)
        queries = _linear(firsts, layer.query).split([len(b) for b in packing.barriers])
        mixed = []
        for rows, asking, barrier in zip(groups, queries, packing.barriers, strict=False):
            [query] = self._by_head(asking, (len(asking), 1), parts=1)
            key, value = self._by_head(rows, barrier.shape, parts=2)
            mixed.append(self._attend(query, key, value, barrier, layer.attention_dropout))
        return torch.cat(mixed)

    def _by_head(self, rows: Tensor, shape: tuple[int, ...], parts: int) -> tuple[Tensor, ...]:
        """Cuts [texts × length, parts × width] into `parts` of [texts, heads, length, size]."""
        return (
            rows.view(*shape, parts, self._heads, -1).permute(2, 0, 3, 1, 4).contiguous().unbind()
        )

    def _attend(
        self, query: Tensor, key: Tensor, value: Tensor, barrier: Tensor, rate: float
    ) -> Tensor:
        barrier, rate = barrier[:, None, None], rate * self._model.training
        if rate and query.is_cpu:
            # With dropout, the CPU's fused attention falls back to float32 and bernoulli_.
            scores = torch.add(barrier, query @ key.mT, alpha=query.shape[-1] ** -0.5)
            mixed = self._dropout(scores.softmax(-1), rate) @ value
        else:
            mixed = F.scaled_dot_product_attention(query, key, value, barrier, rate)
        return mixed.transpose(1, 2).flatten(2).flatten(0, 1)

    def _dropout(self, x: Tensor, rate: float) -> Tensor:
        if not (rate and self._model.training):
            return x
        return x * keep_mask(x, rate) if x.is_cpu else F.dropout(x, rate)


def _linear(x: Tensor, *layers: nn.Linear) -> Tensor:
    """Several layers side by side, as one product in the input's precision."""
    weights = [layer.weight.to(x.dtype) for layer in layers]
    bias = torch.cat([layer.bias for layer in layers]).to(x.dtype)
    return F.linear(x, torch.cat(weights) if len(layers) > 1 else weights[0], bias)
