"""What a linear classifier can read from an encoder's features."""

from dataclasses import dataclass

import numpy as np
import safetensors.numpy

from dgsweep.analysis.selected_runs import Run, SelectedRuns
from dgsweep.store.checksums import is_damaged


@dataclass(frozen=True)
class Features:
    values: np.ndarray
    labels: np.ndarray
    domains: np.ndarray
    in_target: np.ndarray

    def domain_probe(self) -> float:
        """Returns a probe's accuracy at telling the domains apart. Chance is 1 / domains."""
        return _probe(self.values, self.domains)

    def label_probe(self) -> float:
        return _probe(self.values[self.in_target], self.labels[self.in_target])


def features_of(selected: SelectedRuns, run: Run, name: str) -> Features | None:
    """The stored sample of one representation, over the run's sources and its target."""
    study, trial = selected.study, run.trial
    data = study.store.features.read(trial.stages[-1])
    if not data or is_damaged(data):
        return None
    try:
        stored = safetensors.numpy.load(data)
    except safetensors.SafetensorError:
        return None
    if name not in stored:
        return None
    domains = study.scorer.domains[stored["rows"]]
    numbers = [selected.manifest.domains.index(each) for each in (*trial.sources, trial.target)]
    # Equal numbers from each domain, so that guessing the largest gains nothing.
    size = min(np.count_nonzero(domains == number) for number in numbers)
    parts = [np.flatnonzero(domains == number) for number in numbers]
    kept = np.concatenate([part[np.linspace(0, len(part) - 1, size).astype(int)] for part in parts])
    labels, values = study.scorer.labels[stored["rows"][kept]], stored[name][kept]
    return Features(values.astype(np.float32), labels, domains[kept], domains[kept] == numbers[-1])


def _probe(values: np.ndarray, classes: np.ndarray) -> float:
    """The accuracy of ridge classifiers fitted on one half and scored on the other."""
    from sklearn.linear_model import RidgeClassifier

    scaled = (values - values.mean(axis=0)) / (values.std(axis=0) + 1e-6)
    order = np.argsort(classes, kind="stable")
    halves = (order[0::2], order[1::2])
    hits = [
        RidgeClassifier(alpha=10).fit(scaled[fit], classes[fit]).predict(scaled[rest])
        == classes[rest]
        for fit, rest in (halves, halves[::-1])
    ]
    return 100 * float(np.concatenate(hits).mean())
