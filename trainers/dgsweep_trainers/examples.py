"""Tokenised texts and their labels, as views of one flat token array."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

Rows = np.ndarray | slice | int | None
# The word id of padding. Its vector is zero and never trains.
PAD = 0


def starts_of(lengths: np.ndarray) -> np.ndarray:
    """Returns where each text begins when their tokens lie end to end."""
    return np.cumsum(lengths) - lengths


def spans(starts: np.ndarray | int, lengths: np.ndarray) -> np.ndarray:
    """Returns the ranges with these starts and lengths, end to end."""
    return np.repeat(starts - starts_of(lengths), lengths) + np.arange(lengths.sum())


@dataclass(frozen=True)
class Texts:
    """An array of tokenised texts, of any shape. Index it as you would a NumPy array.

    A job's texts are [rows] and a batch is [models, batch], so `texts[rows[None]]` makes a batch
    for one model.

    Attributes:
        values: The token ids of all texts, end to end. It may be shared memory: never write to it.
        starts: Where each text begins in `values`, in the array's shape.
        lengths: The number of tokens in each text, in the array's shape.
    """

    values: np.ndarray
    starts: np.ndarray
    lengths: np.ndarray

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, rows: Rows) -> "Texts":
        return Texts(self.values, self.starts[rows], self.lengths[rows])

    def truncated(self, max_tokens: int) -> "Texts":
        """Returns the texts cut to at most this many tokens."""
        return replace(self, lengths=np.minimum(self.lengths, max_tokens))

    def padded(self) -> np.ndarray:
        """Returns the token ids, [..., longest text], with `PAD` after the end of each text."""
        steps = np.arange(self.lengths.max())
        tokens = self.values.take(self.starts[..., None] + steps, mode="clip")
        return np.where(steps < self.lengths[..., None], tokens, PAD)

    def packed(self) -> np.ndarray:
        """Returns the token ids of all texts end to end, [tokens]."""
        return self.values[spans(self.starts.ravel(), self.lengths.ravel())]

    def by_length(self, token_budget: int) -> Iterator[np.ndarray]:
        """Yields row indices in groups of similar length, each within the budget when padded."""
        order = np.argsort(-self.lengths, kind="stable")
        start = 0
        while start < len(order):
            size = max(1, token_budget // int(self.lengths[order[start]]))
            yield order[start : start + size]
            start += size


@dataclass(frozen=True)
class Examples:
    """An array of labelled texts, of any shape. Index it as you would a NumPy array.

    Attributes:
        texts: The `Texts`.
        labels: Each text's class index, as a NumPy array of the same shape.
        domains: Each text's index in `job.domains`, likewise.
    """

    texts: Texts
    labels: np.ndarray
    domains: np.ndarray

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: Rows) -> "Examples":
        return Examples(self.texts[rows], self.labels[rows], self.domains[rows])

    @classmethod
    def joined(cls, parts: Sequence["Examples"]) -> "Examples":
        """Concatenates one-dimensional parts, which must be views of one token array."""
        columns = ((p.texts.starts, p.texts.lengths, p.labels, p.domains) for p in parts)
        starts, lengths, labels, domains = map(np.concatenate, zip(*columns, strict=True))
        return cls(Texts(parts[0].texts.values, starts, lengths), labels, domains)

    def balancing_weights(self, classes: int) -> np.ndarray:
        """Returns weights, [classes], that give each class an equal share of the loss.

        Their mean over the rows is 1.
        """
        counts = np.bincount(self.labels, minlength=classes)
        return len(self) / (np.count_nonzero(counts) or 1) / np.maximum(counts, 1)


_EMPTY = np.zeros(0, np.int64)
NO_EXAMPLES = Examples(Texts(_EMPTY, _EMPTY, _EMPTY), _EMPTY, _EMPTY)
