"""Stores whose records are made up, so that the right answer is known."""

import numpy as np
import pyarrow as pa

from dgsweep.analysis.report import Report
from dgsweep.datasets.splits import Split
from dgsweep.store.manifest import ArchitectureFacts, Manifest, MethodFacts, SweepKeys, Trial, Wandb
from dgsweep.store.record import Record
from dgsweep.store.store import Store
from dgsweep_trainers.catalog import METHODS
from tests.helpers import study_of

AMAZON = ("books", "dvd", "electronics", "kitchen")


class MadeUp:
    """Each domain has `rows` test rows and 10 validation rows, with alternating labels."""

    def __init__(self, folder, domains=AMAZON, rows=200, data="amazon"):
        self.store, self.domains, self._data, self._rows = Store(folder), tuple(domains), data, rows
        self.trials, self._methods = [], {}
        size = len(domains) * (rows + 10)
        self.labels = np.arange(size) % 2
        split = np.tile([Split.TEST] * rows + [Split.VALIDATION] * 10, len(domains))
        domain = np.repeat(np.arange(len(domains)), rows + 10)
        columns = {
            "domain": domain,
            "label": self.labels,
            "split": split,
            "text_id": np.arange(size),
        }
        self._table = pa.table(columns)

    def add(
        self,
        target,
        method,
        right,
        seed=0,
        ordering=(),
        architecture="cnn",
        sources_right=1.0,
        **fixed,
    ):
        """`right` is a percentage of the test rows, or a mask of them. None leaves no record."""
        key, label = f"stage{len(self.trials)}", " ".join([method, *fixed.values()])
        sources = tuple(name for name in self.domains if name != target)
        kind = METHODS[method]
        self._methods[label] = MethodFacts(
            course=kind.course, baselines=kind.baselines, fixed=kind(**fixed).model_dump()
        )
        cell = (target, sources, tuple(ordering), "", architecture, method, label, "none")
        settings = kind(**fixed).model_dump_json() if method == "llm" else "{}"
        self.trials.append(Trial(*cell, settings, seed, (key,)))
        if right is None:
            return key
        if np.isscalar(right):
            right = np.arange(self._rows) < round(right * self._rows / 100)
        correct = np.ones((len(self.domains), self._rows + 10), dtype=bool)
        correct[:, self._rows :] = np.arange(10) < 10 * sources_right
        correct[self.domains.index(target)] = np.append(right, np.ones(10))
        predicted = np.where(correct.ravel(), self.labels, 1 - self.labels)
        metadata = {
            "stack": [key],
            "seconds": 1.0,
            "curve": [{"validation_accuracy": 80.0}],
            "attention": [],
        }
        self.store.write_record(
            key, Record(metadata, np.arange(len(predicted)), {"final": np.eye(2)[predicted]})
        )
        return key

    def report(self):
        names = dict.fromkeys(trial.architecture for trial in self.trials)
        manifest = Manifest(
            name="made-up",
            sweep=SweepKeys(data={}, split={"validation": 0.16, "test": 0.2}, vectors="", seeds=[]),
            setups={
                name: ArchitectureFacts(name=name, input="other", description="") for name in names
            },
            methods=self._methods,
            wandb=Wandb(),
            data=self._data,
            description="made up",
            fingerprint="made-up",
            domains=self.domains,
            labels=("negative", "positive"),
            select=("source",),
            metric="accuracy",
            tuning_seeds=tuple(sorted({trial.seed for trial in self.trials})),
            trials=self.trials,
        )
        self.store.write_manifest(manifest, self._table)
        return Report(study_of(self.store.location))


def cells(report, key):
    """A table's cells by row and column."""
    table = next(table for table in report.tables if table.key == key)
    return {
        (row[0], name): cell
        for row in table.rows
        for name, cell in zip(table.header, row, strict=True)
    }
