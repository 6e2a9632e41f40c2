"""What each side spent, read back from the benchmark's folder."""

import json
from collections import defaultdict
from dataclasses import dataclass
from itertools import pairwise
from statistics import mean, median

import numpy as np

from benchmarks.sweep.sides import trial_file
from dgsweep.store.store import Store


@dataclass(frozen=True)
class Work:
    """Seconds of one slot, for all the trials of one architecture or more."""

    stages: int = 0
    # Steps and validation.
    epochs: float = 0.0
    scoring: float = 0.0
    # The Fisher, with the little that setting up and merging take.
    fisher: float = 0.0

    def __add__(self, other):
        return Work(
            *(a + b for a, b in zip(vars(self).values(), vars(other).values(), strict=True))
        )

    @classmethod
    def of(cls, stages, timing, times=1.0):
        rest = timing["seconds"] - timing["epochs"] - timing["scoring"]
        return cls(stages, times * timing["epochs"], times * timing["scoring"], times * rest)

    def seconds(self, stretch=1.0):
        """`stretch` multiplies the number of epochs."""
        return stretch * self.epochs + self.scoring + self.fisher


@dataclass(frozen=True)
class Side:
    work: dict  # by architecture
    slots: int
    # Wall seconds before the first stage and after the last, and slot seconds lost in between.
    start_up: float
    wind_down: float
    lost: float
    memory: int
    accuracy: dict  # by case

    @property
    def total(self):
        return sum(self.work.values(), Work())

    def wall(self, architecture=None, stretch=1.0):
        """An architecture bears the overhead in proportion to its work."""
        busy = self.total.seconds(stretch)
        whole = self.start_up + self.wind_down + (busy + self.lost) / self.slots
        return whole * (self.work[architecture].seconds(stretch) / busy if architecture else 1)


def load(path):
    return json.loads(path.read_text())


def baseline_side(side, folder, grid, sample, slots):
    """Each cell's sampled trials stand for all its trials. No slot is ever taken to be idle."""
    timing = load(folder / f"{side}.json")
    trials = {case: load(trial_file(folder, side, case)) for case in grid.sample(sample)}
    work = defaultdict(Work)
    for (architecture, _), cases in grid.cells.items():
        timed = [trials[case] for case in cases if case in trials]
        average = {key: mean(t[key] for t in timed) for key in ("seconds", "epochs", "scoring")}
        work[architecture] += Work.of(sum(len(c.ordering) for c in cases), average, len(cases))
    # After an interruption, only the last run's trials say anything about start-up.
    latest = [trial for trial in trials.values() if trial["entered"] > timing["started"]]
    latest.sort(key=lambda trial: (trial["worker"], trial["entered"]))
    gaps = [b["entered"] - a["left"] for a, b in pairwise(latest) if a["worker"] == b["worker"]]
    return Side(
        work,
        slots,
        start_up=min((trial["entered"] - timing["started"] for trial in latest), default=0),
        wind_down=min((timing["ended"] - trial["left"] for trial in latest), default=0),
        lost=median(gaps or [0]) * len(grid.plan.manifest.trials),
        memory=timing["memory"],
        accuracy={case: trial["accuracy"] for case, trial in trials.items()},
    )


def dgsweep_side(folder, grid, sample, slots):
    """Nothing is scaled: its wall time is the command's."""
    timing, store = load(folder / "dgsweep.json"), Store(folder / "store")
    abouts, written = store.finished(grid.plan.stages), timing["written"]
    if len(abouts) < len(grid.plan.stages):
        raise SystemExit(f"{store.location} is from other code; delete {folder / 'dgsweep.json'}")
    work = defaultdict(Work)
    for metadata in abouts.values():
        spent = metadata["phases"] | {"seconds": metadata["seconds"]}
        work[metadata["architecture"]["name"]] += Work.of(1, spent)
    first = min(
        written[key] - sum(abouts[mate]["seconds"] for mate in metadata["stack"])
        for key, metadata in abouts.items()
    )
    last, accuracy = max(written.values()), {}
    for case in grid.sample(sample):
        record, (rows, labels) = store.read_record(case.stages[-1]), grid.rows_of(case.target)
        predicted = record.probabilities["final"][np.searchsorted(record.rows, rows)].argmax(axis=1)
        accuracy[case] = 100 * float((predicted == labels).mean())
    return Side(
        work,
        slots,
        start_up=first - timing["started"],
        wind_down=timing["ended"] - last,
        lost=slots * (last - first) - sum(metadata["seconds"] for metadata in abouts.values()),
        memory=timing["memory"],
        accuracy=accuracy,
    )


def dgsweep_trial_seconds(folder, cases):
    """The mean cost of these trials, which share stages only among themselves."""
    abouts = Store(folder / "store").finished({key for case in cases for key in case.stages})
    return sum(metadata["seconds"] for metadata in abouts.values()) / len(cases)
