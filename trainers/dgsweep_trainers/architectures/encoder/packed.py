"""The forward pass of BERT, RoBERTa and DistilBERT over texts laid end to end.

It uses the stock model's own parameters, so what it trains is an ordinary Hugging Face model.
"""

from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

from dgsweep_trainers.architectures import settings
from dgsweep_trainers.architectures.encoder.activations import Recomputation
from dgsweep_trainers.architectures.encoder.packing import Packing, dropped, packing_of
from dgsweep_trainers.devices.runtime import Runtime
from dgsweep_trainers.devices.torch_private import has_hooks
from dgsweep_trainers.examples import Texts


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
        self._as_loaded = self._structure()

    def is_faithful(self) -> bool:
        """Says whether this still computes what the model does, as it calls few of its modules.

        A plug-in may have wrapped, replaced or hooked one, as LoRA does.
        """
        return self._structure() == self._as_loaded

    def _structure(self) -> list[tuple[object, ...]]:
        mode = self._model.training
        return [
            (
                each,
                type(each),
                each.training == mode,
                has_hooks(each),
                *map(vars(each).get, ("forward", "p")),
            )
            for each in self._model.modules()
        ]

    def __call__(self, texts: Texts, recomputed: Recomputation) -> Tensor:
        """Returns the features, [texts, width], of texts that are sorted longest first."""
        width = self._model.config.hidden_size
        packing = packing_of(texts.lengths, self._heads, width, self._runtime)
        packing.recomputes = recomputed.attention
        x = self._embed(texts, packing)
        by_mean = self._settings.pooling == "mean"
        for depth, layer in enumerate(self._layers):
            # Nothing reads the last layer's output but at each text's first token.
            firsts_only = layer is self._layers[-1] and not by_mean
            if depth < recomputed.layers:
                x = checkpoint(self._apply, layer, x, packing, firsts_only, use_reentrant=False)
            else:
                x = self._apply(layer, x, packing, firsts_only)
        return packing.means(x) if by_mean else x

    def _embed(self, texts: Texts, packing: Packing) -> Tensor:
        ids = np.zeros((2, packing.total), dtype=np.int64)
        ids[:, packing.rows] = texts.packed(), packing.places + self._first_position
        tokens, positions = self._runtime.tensor(ids)
        tables = self._model.embeddings
        x = tables.word_embeddings(tokens) + tables.position_embeddings(positions)
        if not self._is_distilbert:
            x = x + tables.token_type_embeddings.weight[0]
        return self._dropout(tables.LayerNorm(x), tables.dropout.p)

    def _apply(self, layer: _Layer, x: Tensor, packing: Packing, firsts_only: bool) -> Tensor:
        dtype, low = x.dtype, x.to(self._runtime.compute_dtype)
        rate = layer.attention_dropout if self._model.training else 0.0
        if firsts_only:
            x = x[self._runtime.tensor(packing.starts)]
            firsts, kv = x.to(low.dtype), _linear(low, layer.key, layer.value)
            mixed = packing.attend_from_firsts(_linear(firsts, layer.query), kv, rate)
        else:
            mixed = packing.attend_from_all(_linear(low, layer.query, layer.key, layer.value), rate)
        merged = _linear(mixed, layer.merge)
        if not self._is_distilbert:
            merged = self._dropout(merged, layer.output_dropout)
        x = layer.attention_norm(x + merged.to(dtype))
        hidden = layer.activation(_linear(x.to(low.dtype), layer.expand))
        output = self._dropout(_linear(hidden, layer.contract), layer.output_dropout)
        return layer.output_norm(x + output.to(dtype))

    def _dropout(self, x: Tensor, rate: float) -> Tensor:
        return dropped(x, rate) if self._model.training else x


def _linear(x: Tensor, *layers: nn.Linear) -> Tensor:
    """Applies several layers side by side, as one product in the input's precision."""
    weights = [layer.weight.to(x.dtype) for layer in layers]
    bias = torch.cat([layer.bias for layer in layers]).to(x.dtype)
    return F.linear(x, torch.cat(weights) if len(layers) > 1 else weights[0], bias)
