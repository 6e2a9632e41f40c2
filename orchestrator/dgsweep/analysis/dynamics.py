"""What happens along a chain: scores after each stage, forgetting, curves and time."""

from collections.abc import Callable
from statistics import fmean

import numpy as np

from dgsweep.analysis.selected_runs import Arm, Run, SelectedRuns, pooled


def per_seed(arm: Arm, measure: Callable[[Run], float | None]) -> dict[int, float]:
    """The mean of a measure over each seed's runs, on all targets."""
    by_seed = pooled(list(arm.samples.values())).runs
    values = {
        seed: [v for v in map(measure, runs) if v is not None] for seed, runs in by_seed.items()
    }
    return {seed: fmean(found) for seed, found in values.items() if found}


def trajectory(selected: SelectedRuns, run: Run) -> np.ndarray | None:
    """Scores as [stage, domain]: on the sources in their order, and last on the target."""
    trial, study = run.trial, selected.study
    if not all(map(study.has_record, trial.stages)):
        return None
    domains = (*trial.ordering, trial.target)
    return np.array([[study.summary(key).scores[name] for name in domains] for key in trial.stages])


def forgetting(selected: SelectedRuns, arm: Arm) -> dict[int, float]:
    def lost(run: Run) -> float | None:
        scores = trajectory(selected, run)
        if scores is None or len(scores) < 2:
            return None
        earlier = np.arange(len(scores) - 1)
        return float(np.mean(scores[earlier, earlier] - scores[-1, earlier]))

    return per_seed(arm, lost)


def training_seconds(selected: SelectedRuns, arm: Arm) -> dict[int, float]:
    """Returns each seed's mean training time for a whole chain, as if it shared no stage."""
    study = selected.study

    def seconds(run: Run) -> float:
        return sum(study.summary(key).seconds for key in run.trial.stages if study.has_record(key))

    return per_seed(arm, seconds)


def mean_curve(selected: SelectedRuns, arm: Arm) -> np.ndarray:
    """Validation accuracy by epoch in the last stage, while half of the runs are still training.

    A run that has stopped keeps its last value, or the mean would jump to the survivors'.
    """
    curves = [selected.study.summary(run.trial.stages[-1]).curve for run in arm.each_run()]
    epochs = int(np.median([len(curve) for curve in curves])) if curves else 0
    return np.array([fmean(curve[: epoch + 1][-1] for curve in curves) for epoch in range(epochs)])
