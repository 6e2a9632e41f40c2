"""Methods whose first layers never train, so that their work on a text is done once."""

from abc import abstractmethod
from collections.abc import Sequence
from functools import cached_property

import torch
from torch import Tensor

from dgsweep_trainers.examples import Examples, Texts
from dgsweep_trainers.learner import MAIN_OUTPUT, Learner, Stepper

# For each of the training and validation sets. A larger one is encoded again at every use.
MAX_BYTES = 2**29


class FrozenFront(Learner):
    """Caches the frozen layers' output for the training and validation texts."""

    @abstractmethod
    def encode(self, texts: Texts) -> Sequence[Tensor]:
        """Returns the frozen layers' output for each text, [rows, size]."""

    @abstractmethod
    def logits(self, encoded: Tensor, texts: Texts) -> Tensor:
        """Maps the concatenated results of `encode` to logits, [1, texts, classes]."""

    def step(self, batch: Examples, loop: Stepper) -> None:
        logits = self.logits(self.encoded_training(batch.texts), batch.texts)
        loop.update(self.cross_entropy(logits, batch))

    def encoded_training(self, texts: Texts) -> Tensor:
        return self._encoded(self._training, texts)

    def validation_outputs(self, texts: Texts) -> dict[str, Tensor]:
        logits = self.logits(self._encoded(self._validation, texts), texts)
        return {MAIN_OUTPUT: logits.log_softmax(-1)}

    def outputs(self, texts: Texts) -> dict[str, Tensor]:
        return {MAIN_OUTPUT: self.logits(self._encoded({}, texts), texts).log_softmax(-1)}

    @cached_property
    def _training(self) -> dict[int, Tensor]:
        return self._cache(self.job.train.texts)

    @cached_property
    def _validation(self) -> dict[int, Tensor]:
        return self._cache(self.job.validation.texts)

    def _cache(self, texts: Texts) -> dict[int, Tensor]:
        """Returns each text's encoding by its start in the token array, or none if too large."""
        known: dict[int, Tensor] = {}
        size = 0
        for rows in texts.by_length(self.backbone.token_budget):
            encoded = self.encode(texts[rows])
            if (size := size + sum(part.nbytes for part in encoded)) > MAX_BYTES:
                return {}
            known.update(zip(texts.starts[rows].tolist(), encoded, strict=True))
        return known

    def _encoded(self, known: dict[int, Tensor], texts: Texts) -> Tensor:
        if not known:
            return torch.cat([*self.encode(texts)])
        return torch.cat([known[start] for start in texts.starts.ravel().tolist()])
