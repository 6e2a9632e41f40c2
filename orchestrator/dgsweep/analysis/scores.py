"""Scores of a record's predictions on a domain's rows."""

from collections.abc import Callable, Collection, Sequence
from functools import lru_cache

import numpy as np
import pyarrow as pa

from dgsweep.datasets.splits import Split
from dgsweep.store.record import FINAL, Record

WHOLE = (Split.TRAIN, Split.VALIDATION, Split.TEST)
VALIDATION = (Split.VALIDATION,)


def unseen(splits: tuple[Split, ...], *records: Record) -> tuple[Split, ...]:
    """Those of the target's splits that none of the stages read as unlabelled text."""
    read = {record.about.get("unlabelled", {}).get("split") for record in records}
    return tuple(split for split in splits if split.name.lower() not in read)


def accuracy(confusion: np.ndarray) -> np.ndarray:
    """Of confusion counts [..., true, predicted], in percent."""
    return 100 * np.trace(confusion, axis1=-2, axis2=-1) / confusion.sum(axis=(-2, -1))


def macro_f1(confusion: np.ndarray) -> np.ndarray:
    """The mean F1 of the classes that occur or are predicted, in percent."""
    mentions = confusion.sum(axis=-1) + confusion.sum(axis=-2)
    f1 = 2 * np.diagonal(confusion, axis1=-2, axis2=-1) / np.maximum(mentions, 1)
    return 100 * f1.sum(axis=-1) / (mentions > 0).sum(axis=-1)


METRICS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "accuracy": accuracy,
    "macro-f1": macro_f1,
}


class Scorer:
    def __init__(self, rows: pa.Table, domains: Sequence[str], classes: int) -> None:
        self._domain, self.labels, self._split, self._text_id = (
            rows[name].to_numpy() for name in ("domain", "label", "split", "text_id")
        )
        self._numbers = {name: number for number, name in enumerate(domains)}
        self.classes = classes
        self.rows = lru_cache(maxsize=4096)(self._rows)

    def confusion(self, record: Record, rows: np.ndarray, output: str = FINAL) -> np.ndarray:
        cells = self.labels[rows] * self.classes + self.predictions(record, rows, output)
        return np.bincount(cells, minlength=self.classes**2).reshape(self.classes, self.classes)

    def predictions(self, record: Record, rows: np.ndarray, output: str = FINAL) -> np.ndarray:
        at = np.searchsorted(record.rows, rows)
        if not np.array_equal(record.rows.take(at, mode="clip"), rows):
            raise ValueError("a stage cannot be scored on rows that it trained on")
        return record.probabilities[output][at].argmax(axis=1)

    def score(self, record: Record, rows: np.ndarray, metric: str, output: str = FINAL) -> float:
        """Not a number if there are no rows."""
        if not len(rows):
            return float("nan")
        return float(METRICS[metric](self.confusion(record, rows, output)))

    def source_score(
        self, record: Record, sources: tuple[str, ...], metric: str, skip: Collection[str] = ()
    ) -> float:
        """The unweighted mean over the sources' validation splits."""
        parts = [self.rows(name, sources, VALIDATION) for name in sources if name not in skip]
        scores = [self.score(record, rows, metric) for rows in parts if len(rows)]
        return sum(scores) / len(scores) if scores else float("nan")

    def _rows(self, domain: str, sources: tuple[str, ...], splits: tuple[Split, ...]) -> np.ndarray:
        """The domain's rows in these splits, less those that another of the sources also has."""
        others = [self._numbers[name] for name in sources if name != domain]
        shared = self._text_id[np.isin(self._domain, others) & np.isin(self._split, WHOLE)]
        own = np.flatnonzero((self._domain == self._numbers[domain]) & np.isin(self._split, splits))
        return own[~np.isin(self._text_id[own], shared)]
