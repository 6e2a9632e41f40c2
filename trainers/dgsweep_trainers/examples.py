"""Tokenised texts and their labels, as views of one flat token array."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

Rows = np.ndarray | slice | int | None
# The word id of padding. Its vector is zero and never trains.
PAD = 0


def starts_of(lengths: np.ndarray) -> np.ndarray:
    """Where each text begins when their tokens lie end to end."""
    return np.cumsum(lengths) - lengths


def spans(starts: np.ndarray | int, lengths: np.ndarray) -> np.ndarray:
    """The ranges with these starts and lengths, end to end."""
    return np.repeat(starts - starts_of(lengths), lengths) + np.arange(lengths.sum())


@dataclass(frozen=True)
class Texts:
    """An array of texts, of any shape. `values` may be shared memory: never write to it."""

    values: np.ndarray
    starts: np.ndarray
    lengths: np.ndarray

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, rows: Rows) -> "Texts":
        return Texts(self.values, self.starts[rows], self.lengths[rows])

    def truncated(self, max_tokens: int) -> "Texts":
        return replace(self, lengths=np.minimum(self.lengths, max_tokens))

    def padded(self) -> np.ndarray:
        """Token ids with one more axis, as long as the longest text."""
        steps = np.arange(self.lengths.max())
        tokens = self.values.take(self.starts[..., None] + steps, mode="clip")
        return np.where(steps < self.lengths[..., None], tokens, PAD)

    def packed(self) -> np.ndarray:
        """The tokens of all texts, end to end."""
        return self.values[spans(self.starts.ravel(), self.lengths.ravel())]

    def by_length(self, token_budget: int) -> Iterator[np.ndarray]:
        """Splits the rows into pieces of similar length, each within the budget when padded."""
        order = np.argsort(-self.lengths, kind="stable")
        start = 0
        while start < len(order):
            size = max(1, token_budget // int(self.lengths[order[start]]))
            yield order[start : start + size]
            start += size


@dataclass(frozen=True)
class Examples:
    """Labelled texts. `domains` numbers the stage's own training domains from 0."""

    texts: Texts
    labels: np.ndarray
    domains: np.ndarray

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: Rows) -> "Examples":
        return Examples(self.texts[rows], self.labels[rows], self.domains[rows])

    @classmethod
    def joined(cls, parts: Sequence["Examples"]) -> "Examples":
        """The parts are views of one token array."""
        columns = ((p.texts.starts, p.texts.lengths, p.labels, p.domains) for p in parts)
        starts, lengths, labels, domains = map(np.concatenate, zip(*columns, strict=True))
        return cls(Texts(parts[0].texts.values, starts, lengths), labels, domains)

    def balancing_weights(self, classes: int) -> np.ndarray:
        """A weight per class that gives each the same share of the loss, and averages 1."""
        counts = np.bincount(self.labels, minlength=classes)
        return len(self) / np.count_nonzero(counts) / np.maximum(counts, 1)
