"""A store opened for reading: its trials, and the records behind them."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from typing import Literal

import pyarrow as pa

from dgsweep.analysis.scores import Scorer
from dgsweep.datasets.splits import Split
from dgsweep.errors import choose
from dgsweep.store.manifest import Cell, Manifest, Trial
from dgsweep.store.read_ahead import ReadAhead
from dgsweep.store.record import Record
from dgsweep.store.store import Store
from dgsweep_trainers.metrics import METRICS

Status = Literal["done", "failed", "pending"]


@dataclass(frozen=True, slots=True)
class StageSummary:
    seconds: float
    # Validation accuracy by epoch.
    curve: tuple[float, ...]
    # By domain, on the validation and test rows, which no stage trains on.
    scores: dict[str, float]


class Study:
    def __init__(self, store: Store, manifest: Manifest, rows: pa.Table) -> None:
        self.store, self.manifest, self.rows = store, manifest, rows
        self.scorer = Scorer(rows, manifest.domains, len(manifest.labels))
        self.metric = METRICS[choose("metric", manifest.metric, METRICS, ())]
        self._sound: dict[str, bool] = {}
        self._read: Callable[[str], Record | None] = lru_cache(maxsize=64)(store.read_record)
        if store.files.concurrency > 1:
            order = (key for t in manifest.trials for key in (*t.stages, *t.left_out_stages))
            self._read = ReadAhead(store, order).read
        self.summary = cache(self._summary)

    def record(self, key: str) -> Record:
        """Returns the record of a stage that is known to be done."""
        record = self._read(key)
        if record is None:
            raise FileNotFoundError(f"the record {key} has gone from {self.store.location}")
        return record

    def has_record(self, key: str) -> bool:
        # The first answer stands, so that one report is consistent while a sweep is running.
        if key not in self._sound:
            self._sound[key] = self._read(key) is not None
        return self._sound[key]

    def status(self, trial: Trial) -> Status:
        needed = (*trial.left_out_stages, *trial.stages[-1:])
        if not trial.waiting and all(map(self.has_record, needed)):
            return "done"
        return "failed" if self.cause(trial) else "pending"

    def cause(self, trial: Trial) -> str | None:
        """Why a stage that the trial needs has failed, if one has."""
        keys = (*trial.stages, *trial.left_out_stages)
        return next((self._failures[key] for key in keys if key in self._failures), None)

    def attention(self, key: str, domain: str) -> list[list[tuple[str, float]]]:
        """Each word and its weight, for the domain's sample texts."""
        number = self.manifest.domains.index(domain)
        texts = self.record(key).metadata["attention"]
        own = (text for text in texts if self.scorer.domains[text["row"]] == number)
        return [list(zip(text["words"], text["weights"], strict=True)) for text in own]

    def _summary(self, key: str) -> StageSummary:
        record, held_out = self.record(key), (Split.VALIDATION, Split.TEST)
        scores = {
            name: self.scorer.score(record, self.scorer.rows(name, (), held_out), self.metric)
            for name in self.manifest.domains
        }
        curve = tuple(point["validation_accuracy"] for point in record.metadata["curve"])
        return StageSummary(record.metadata["seconds"], curve, scores)

    @cached_property
    def cells(self) -> dict[Cell, list[Trial]]:
        return by_cell(self.manifest.trials)

    @cached_property
    def _failures(self) -> dict[str, str]:
        return self.store.failures()


def by_cell(trials: Iterable[Trial]) -> dict[Cell, list[Trial]]:
    cells: dict[Cell, list[Trial]] = {}
    for trial in trials:
        cells.setdefault(trial.cell, []).append(trial)
    return cells
