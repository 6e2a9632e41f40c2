"""The base of a plug-in's architecture: ordinary torch.nn, one model at a time."""

from abc import abstractmethod
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from dgsweep_trainers.architectures.backbone import Backbone
from dgsweep_trainers.examples import PAD, Texts
from dgsweep_trainers.job import Job


class WordNetwork(Backbone):
    """A network over trainable word vectors, written in ordinary torch.nn with no model axis.

    A subclass creates its layers and sets `width` in `__init__(job)`, and defines `encode`.

    Attributes:
        settings: The architecture's settings.
        vector_size: The size of a word vector.
        width: The size of the features that `encode` returns.
        embedding: The `nn.Embedding` of the word vectors.
    """

    def __init__(self, job: Job) -> None:
        super().__init__()
        assert job.vectors is not None
        self.settings: Any = job.architecture
        self.vector_size = job.vectors.shape[1]
        self._runtime = job.runtime
        self.embedding = nn.Embedding.from_pretrained(torch.tensor(job.vectors), False, PAD)

    @abstractmethod
    def encode(self, vectors: Tensor, is_real: Tensor) -> Tensor:
        """Returns the features of a batch, [texts, width].

        Args:
            vectors: The word vectors, [texts, tokens, vector_size], padded to the longest text.
            is_real: A boolean mask, [texts, tokens], that is false at padding.
        """

    def word_vectors(self) -> nn.Parameter:
        assert isinstance(self.embedding.weight, nn.Parameter)
        return self.embedding.weight

    def new_head(self, classes: int) -> nn.Module:
        # A method's `__init__` may run the network, which must then be on its device.
        self.to(self._runtime.device, self._runtime.dtype)
        return nn.Linear(self.width, classes).to(self._runtime.device, self._runtime.dtype)

    def forward(self, batch: Texts) -> Tensor:
        tokens, tensor = batch[0].padded().astype(np.int64), self._runtime.tensor
        is_real = np.arange(tokens.shape[1]) < batch.lengths[0, :, None]
        return self.encode(self.embedding(tensor(tokens)), tensor(is_real))[None]
