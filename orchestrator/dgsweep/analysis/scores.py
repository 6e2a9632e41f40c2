"""Scores of a record's predictions on a domain's rows, in percent."""

from collections.abc import Collection, Sequence
from functools import lru_cache

import numpy as np
import pyarrow as pa

from dgsweep.datasets.splits import Split
from dgsweep.store.record import FINAL, NOT_SCORED, UNREADABLE, Record
from dgsweep_trainers.metrics import Metric, Predictions

WHOLE = (Split.TRAIN, Split.VALIDATION, Split.TEST)
VALIDATION = (Split.VALIDATION,)


def unseen(splits: tuple[Split, ...], *records: Record) -> tuple[Split, ...]:
    """Returns the splits of the target that none of these stages read as unlabelled text."""
    read = {record.metadata.get("unlabelled", {}).get("split") for record in records}
    return tuple(split for split in splits if split.name.lower() not in read)


class Scorer:
    def __init__(self, rows: pa.Table, domains: Sequence[str], classes: int) -> None:
        self.domains, self.labels, self.splits, self.text_ids = (
            rows[name].to_numpy() for name in ("domain", "label", "split", "text_id")
        )
        # Rows with one number are not independent draws: copies, or the members of a group.
        self.has_groups = "group_id" in rows.column_names
        self.clusters = rows["group_id"].to_numpy() if self.has_groups else self.text_ids
        self._numbers = {name: number for number, name in enumerate(domains)}
        self.classes = classes
        self.rows = lru_cache(maxsize=4096)(self._rows)

    def has_unlabelled(self, domain: str) -> bool:
        return bool(len(self.rows(domain, (), (Split.UNLABELLED,))))

    def predictions(self, record: Record, rows: np.ndarray, output: str = FINAL) -> Predictions:
        found = record.predicted(output, len(self.labels))[rows]
        if (found < 0).any():
            if (found == NOT_SCORED).any():
                raise ValueError("a stage cannot be scored on rows that it trained on")
            # An unreadable answer counts as the class after the true one.
            found = np.where(found == UNREADABLE, (self.labels[rows] + 1) % self.classes, found)
        stored = record.probabilities[output]
        return Predictions(found, self.classes, lambda: stored[np.searchsorted(record.rows, rows)])

    def score(self, record: Record, rows: np.ndarray, metric: Metric, output: str = FINAL) -> float:
        """Returns the score, or NaN if there are no rows or a language model was not asked about
        them.
        """
        if not len(rows) or (
            "target_only" in record.metadata and not np.isin(rows, record.rows).all()
        ):
            return float("nan")
        return metric.score(self.labels[rows], self.predictions(record, rows, output))

    def source_score(
        self, record: Record, sources: tuple[str, ...], metric: Metric, skip: Collection[str] = ()
    ) -> float:
        """The unweighted mean over the sources' validation splits."""
        parts = [self.rows(name, sources, VALIDATION) for name in sources if name not in skip]
        scores = [self.score(record, rows, metric) for rows in parts if len(rows)]
        return sum(scores) / len(scores) if scores else float("nan")

    def _rows(self, domain: str, sources: tuple[str, ...], splits: tuple[Split, ...]) -> np.ndarray:
        """Returns the domain's rows in these splits, except copies and relations of the sources'
        rows.
        """
        others = [self._numbers[name] for name in sources if name != domain]
        shared = self.text_ids[np.isin(self.domains, others) & np.isin(self.splits, WHOLE)]
        own = np.flatnonzero((self.domains == self._numbers[domain]) & np.isin(self.splits, splits))
        own = own[~np.isin(self.text_ids[own], shared)]
        if self.has_groups and domain not in sources:
            # The sources train on these groups, or choose by them, as the oracle does.
            last_used = Split.TRAIN if splits == VALIDATION else Split.VALIDATION
            used = np.isin(self.domains, others) & (self.splits <= last_used)
            own = own[~np.isin(self.clusters[own], self.clusters[used])]
        return own
