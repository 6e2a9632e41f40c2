"""Any Hugging Face text encoder."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from dgsweep_trainers.architectures import settings
from dgsweep_trainers.architectures.backbone import Backbone
from dgsweep_trainers.architectures.packed import PackedEncoder
from dgsweep_trainers.architectures.pretrained import load_model
from dgsweep_trainers.examples import Texts
from dgsweep_trainers.job import Job

# Padded tokens in one pass of a model that cannot be packed. A GPU prefers fewer, larger passes.
_PIECE_TOKENS = {"cpu": 1024, "cuda": 4096}


class Encoder(Backbone):
    """Spends no work on a batch's padding. The BERT family runs packed, and any other model runs
    as pieces of similar length; neither changes which examples share a gradient."""

    token_budget = 4096

    def __init__(self, job: Job) -> None:
        super().__init__()
        assert isinstance(job.architecture, settings.Encoder)
        self._settings, self._runtime, self.team = job.architecture, job.runtime, job.runtime.team
        self.model = load_model(job.architecture).to(job.runtime.device, job.runtime.dtype)
        self.width = self.model.config.hidden_size
        self._packed = PackedEncoder.of(self.model, job.architecture, job.runtime)

    def prepare(self, texts: Texts) -> Texts:
        return texts

    def word_vectors(self) -> nn.Parameter:
        return self.model.get_input_embeddings().weight

    def new_head(self, classes: int) -> nn.Module:
        return nn.Linear(self.width, classes).to(self._runtime.device, self._runtime.dtype)

    def reseed(self, seeds: list[int]) -> None:
        # Workers must not drop the same units of different texts.
        self._runtime.seed_default_generator(seeds[0] + self.team.rank * 1_000_003)

    def forward(self, batch: Texts) -> Tensor:
        texts, encode = batch[0], self._packed or self._in_pieces
        return self.team.shared_pass(lambda rows: encode(texts[rows]), texts.lengths)[None]

    def _in_pieces(self, texts: Texts) -> Tensor:
        """`texts` come longest first, so the pieces keep their order."""
        pieces = texts.by_length(_PIECE_TOKENS.get(self._runtime.device.type, 1024))
        encode: Callable[[Texts], Tensor] = self._stock_pass
        if self._settings.activation_checkpointing and torch.is_grad_enabled():
            # One piece's activations at a time, which works for any model.
            encode = partial(checkpoint, encode, use_reentrant=False)
        return torch.cat([encode(texts[rows]) for rows in pieces])

    def _stock_pass(self, texts: Texts) -> Tensor:
        runtime, tokens = self._runtime, texts.padded().astype(np.int64)
        real = np.arange(tokens.shape[1]) < texts.lengths[:, None]
        tokens[~real] = getattr(self.model.config, "pad_token_id", None) or 0
        mask = runtime.tensor(real.astype(np.int64))
        mixed = runtime.compute_dtype != runtime.dtype
        with torch.autocast(runtime.device.type, torch.bfloat16, enabled=mixed):
            states = self.model(input_ids=runtime.tensor(tokens), attention_mask=mask)[0]
        states = states.to(runtime.dtype)
        if self._settings.pooling != "mean":
            return states[:, 0]
        return (states * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)
