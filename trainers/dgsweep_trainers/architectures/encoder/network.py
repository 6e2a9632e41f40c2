"""Any Hugging Face text encoder."""

from collections.abc import Callable
from functools import partial
from math import inf

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from dgsweep_trainers.architectures import settings
from dgsweep_trainers.architectures.backbone import Backbone
from dgsweep_trainers.architectures.encoder.activations import (
    PIECE_TOKENS,
    Activations,
    Recomputation,
)
from dgsweep_trainers.architectures.encoder.packed import PackedEncoder
from dgsweep_trainers.architectures.encoder.pretrained import load_model
from dgsweep_trainers.devices.process import Heap
from dgsweep_trainers.examples import Texts
from dgsweep_trainers.job import Job


class Encoder(Backbone):
    """Runs a pretrained encoder, with almost no work spent on padding.

    The BERT family runs packed, and any other model runs in pieces of similar length. Neither
    changes which examples share a gradient. What does not fit in memory is recomputed in the
    backward pass, with the same dropout masks.
    """

    token_budget = 4096

    def __init__(self, job: Job) -> None:
        super().__init__()
        assert isinstance(job.architecture, settings.Encoder)
        self._settings, self._runtime = job.architecture, job.runtime
        self.process_group = job.runtime.process_group
        self.model = load_model(job.architecture).to(job.runtime.device, job.runtime.dtype)
        self.width = self.model.config.hidden_size
        self._packed = PackedEncoder.of(self.model, job.architecture, job.runtime)
        self._held_bytes = 0.0
        self._heap = Heap(job.runtime.activation_bytes if job.runtime.device.type == "cpu" else inf)

    def word_vectors(self) -> nn.Parameter:
        return self.model.get_input_embeddings().weight

    def new_head(self, classes: int) -> nn.Module:
        return nn.Linear(self.width, classes).to(self._runtime.device, self._runtime.dtype)

    def reseed(self, seeds: list[int]) -> None:
        # Workers must not drop the same units of different texts.
        self._runtime.seed_default_generator(seeds[0] + self.process_group.rank * 1_000_003)
        self._free_activations()

    def forward(self, batch: Texts) -> Tensor:
        return self.process_group.shared_pass(self._encode, batch[0])[None]

    def _encode(self, texts: Texts) -> Tensor:
        """Returns the features, [texts, width], of texts that are sorted longest first."""
        self._heap.trim_if_grown()
        encode = self._packed if self._packed and self._packed.is_faithful() else self._in_pieces
        if not torch.is_grad_enabled():
            return encode(texts, Recomputation())
        config, runtime = self.model.config, self._runtime
        sizes = (config.num_hidden_layers, self.width, getattr(config, "num_attention_heads", 0))
        step = Activations(
            texts.lengths, *sizes, runtime.compute_dtype.itemsize, runtime.device.type
        )
        asked = self._settings.activation_checkpointing
        room = runtime.activation_bytes - self._held_bytes
        recomputed = step.to_recompute(room, asked)
        if not step.has_room_for_gaps(room):
            self._heap.leave_no_gaps()
        features = encode(texts, recomputed)
        if features.requires_grad:
            # A method may make several passes before its backward pass.
            self._held_bytes += step.held(recomputed)
            features.register_hook(self._free_activations)
        return features

    def _free_activations(self, *_: object) -> None:
        self._held_bytes = 0.0

    def _in_pieces(self, texts: Texts, recomputed: Recomputation) -> Tensor:
        """Runs the stock model on pieces of similar length, which keep the order of the texts."""
        encode: Callable[..., Tensor] = self._stock_pass
        if recomputed.layers:
            # One piece's activations at a time, which works for any model. It replays the dropout
            # of the devices that its arguments are on, so they must be tensors.
            encode = partial(checkpoint, encode, use_reentrant=False)
        pieces = texts.by_length(PIECE_TOKENS.get(self._runtime.device.type, 1024))
        return torch.cat([encode(*self._padded(texts[rows])) for rows in pieces])

    def _padded(self, texts: Texts) -> tuple[Tensor, Tensor]:
        tokens = texts.padded().astype(np.int64)
        real = np.arange(tokens.shape[1]) < texts.lengths[:, None]
        tokens[~real] = getattr(self.model.config, "pad_token_id", None) or 0
        return self._runtime.tensor(tokens), self._runtime.tensor(real.astype(np.int64))

    def _stock_pass(self, tokens: Tensor, mask: Tensor) -> Tensor:
        runtime = self._runtime
        mixed = runtime.compute_dtype != runtime.dtype
        with torch.autocast(runtime.device.type, torch.bfloat16, enabled=mixed):
            states = self.model(input_ids=tokens, attention_mask=mask)[0]
        states = states.to(runtime.dtype)
        if self._settings.pooling != "mean":
            return states[:, 0]
        return (states * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)
