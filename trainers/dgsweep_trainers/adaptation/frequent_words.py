"""A word table that trains only the commonest words."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from dgsweep_trainers.adaptation.corpus import all_text, commonest
from dgsweep_trainers.devices.runtime import sent
from dgsweep_trainers.examples import PAD, Texts
from dgsweep_trainers.job import Job

_RANDOM_BOUND = 0.05


@dataclass(frozen=True)
class Tokens:
    """Texts without padding. A row serves every token of one word, so its work is done once."""

    rows: Tensor  # [rows, size]
    places: np.ndarray  # [tokens], into `rows`
    lengths: np.ndarray  # [texts]

    @classmethod
    def in_order(cls, rows: Tensor, lengths: np.ndarray) -> "Tokens":
        return cls(rows, np.arange(len(rows)), lengths)

    def spread(self) -> Tensor:
        """Returns a row for each token, [tokens, size]."""
        places = sent(torch.from_numpy(self.places), self.rows.device)
        # On a GPU, only indexing sums a repeated row's gradients in a fixed order.
        return self.rows[places] if self.rows.is_cuda else self.rows.index_select(0, places)


class FrequentWords(nn.Module):
    """Rows for the `limit` commonest words of the text that the job may read.

    They start from the job's vectors, and any other word keeps its first vector. With
    `random_size` they start at random, and the other words share one trained row.
    """

    ids: Tensor

    def __init__(self, job: Job, limit: int, random_size: int | None = None) -> None:
        super().__init__()
        self._runtime, self._first = job.runtime, None if random_size else job.vectors
        ids = commonest(all_text(job).values, limit)
        self.register_buffer("ids", torch.from_numpy(ids))
        if random_size:
            rows = torch.empty(len(ids) + 1, random_size).uniform_(-_RANDOM_BOUND, _RANDOM_BOUND)
        else:
            assert job.vectors is not None
            rows = torch.from_numpy(job.vectors[ids])
        self.rows = nn.Parameter(rows)
        self.size = rows.shape[1]

    def forward(self, texts: Texts) -> Tokens:
        words, places = np.unique(texts.packed().astype(np.int64), return_inverse=True)
        wanted = self._runtime.tensor(words)
        slots = torch.searchsorted(self.ids, wanted).clamp(max=len(self.ids) - 1)
        # An exported model is given PAD for a word that its data lacked.
        is_trained = (self.ids[slots] == wanted) & (wanted != PAD)
        slots = slots.where(is_trained, len(self.rows) - 1)
        # A sparse gradient is added to the optimiser's buffer, with no table-sized temporary.
        # A GPU would add the shared row's terms in a different order each time.
        rows = self.rows[slots] if slots.is_cuda else F.embedding(slots, self.rows, sparse=True)
        if self._first is not None:
            # With weights of 0 and 1 this is exact, and several times faster than `where`.
            first = self._runtime.tensor(self._first[words])
            rows = first.lerp(rows, is_trained[:, None].to(rows.dtype))
        return Tokens(rows, places, texts.lengths.ravel())
