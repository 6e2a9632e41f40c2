"""The target rows and the metric on which a set of arms is compared."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from statistics import fmean, stdev

import numpy as np

from dgsweep.analysis import statistics
from dgsweep.analysis.scores import WHOLE
from dgsweep.analysis.selected_runs import Arm, Run, Sample, SelectedRuns
from dgsweep.analysis.statistics import Estimate, Scores
from dgsweep.analysis.table import ScoreCell
from dgsweep.datasets.splits import Split
from dgsweep.store.manifest import Trial
from dgsweep_trainers.metrics import Metric, Predictions

IntervalMethod = Callable[[Sequence[Scores]], Estimate]
ONE_CLASS = "one class"


class Evaluation:
    """Scores arms on the target rows that neither they nor the selection rule have seen."""

    def __init__(
        self,
        selected: SelectedRuns,
        arms: Iterable[Arm | Trial],
        splits: tuple[Split, ...] = WHOLE,
        metric: Metric | None = None,
    ) -> None:
        self.selected, self._scorer = selected, selected.study.scorer
        self.metric = metric or selected.study.metric
        allowed = set(selected.rule.reported_splits)
        reads_text = any(arm.access == "unlabelled" for arm in arms)
        if reads_text and not all(map(self._scorer.has_unlabelled, selected.targets)):
            allowed.discard(Split.TRAIN)
        self.splits = tuple(split for split in splits if split in allowed)
        self._places = cache(self._find_places)
        self.scores = cache(self._scores)
        self._values = cache(self._find_values)

    def describe(self) -> str:
        names = " and ".join(split.name.lower() for split in self.splits)
        rows = "the whole target" if self.splits == WHOLE else f"the target's {names} rows"
        if self._scorer.has_groups:
            rows += ", less the groups that its sources use"
        metric = self.metric.title[0].upper() + self.metric.title[1:]
        return f"{metric} on {rows}. Selection: {self.selected.rule.description}."

    def rows(self, sample: Sample) -> np.ndarray:
        return self._scorer.rows(sample.target, sample.sources, self.splits)

    def outcome(self, run: Run) -> tuple[np.ndarray, Predictions]:
        """The true labels, and the run's predictions for those rows."""
        places, truth, _ = self._places(run.trial.target, run.trial.sources)
        return truth, run.predictions[places]

    def by_seed(self, samples: Iterable[Sample]) -> dict[int, float]:
        """The mean over the samples, for the seeds that all of them have."""
        each = [self.scores(sample) for sample in samples]
        seeds = sorted(set(each[0]).intersection(*each))
        return {seed: fmean(scores[seed] for scores in each) for seed in seeds}

    def mean(self, samples: Iterable[Sample]) -> float | None:
        scores = self.by_seed(samples)
        return fmean(scores.values()) if scores else None

    def score_cell(self, samples: Sequence[Sample], bold: bool = False) -> ScoreCell:
        gaps = sum((sample.gaps for sample in samples), Counter[str]())
        remarks = [gaps_text(gaps)] if gaps else []
        if any(self.predicts_one_class(run) for sample in samples for run in sample.each_run()):
            remarks.append(ONE_CLASS)
        return cell_of(list(self.by_seed(samples).values()), bold, ", ".join(remarks))

    def estimate(
        self,
        ours: Iterable[Sample],
        theirs: Iterable[Sample] = (),
        interval_method: IntervalMethod = statistics.over_seeds_and_rows,
    ) -> Estimate | None:
        """Estimates our mean score or, if theirs are given, the paired difference from them."""
        ours, theirs = list(ours), list(theirs)
        seeds = list(self.by_seed(ours + theirs))
        if not seeds:
            return None

        def values(sample: Sample) -> np.ndarray:
            return np.stack([self._values(sample)[seed] for seed in seeds]).astype(float)

        return interval_method(
            [
                Scores(
                    values(sample) - (values(theirs[index]) if theirs else 0),
                    self._places(sample.target, sample.sources)[2],
                )
                for index, sample in enumerate(ours)
            ]
        )

    def level_with_best(self, contenders: Sequence[Sequence[Sample]]) -> list[bool]:
        """Says for each contender whether a test cannot tell it from the best.

        A contender that cannot be tested, as with one seed, gets False.
        """
        means = {at: mean for at, c in enumerate(contenders) if (mean := self.mean(c)) is not None}
        best = max(means, key=means.__getitem__, default=None)
        gaps = {
            at: self.estimate(contenders[best or 0], contenders[at]) for at in means if at != best
        }
        tests = {at: gap.p_value for at, gap in gaps.items() if gap and gap.variance is not None}
        adjusted = dict(zip(tests, statistics.holm(list(tests.values())), strict=True))
        level = (
            {best, *(at for at, p in adjusted.items() if p >= statistics.LEVEL)} if tests else ()
        )
        return [at in level for at in range(len(contenders))]

    def _scores(self, sample: Sample) -> dict[int, float]:
        return {
            seed: float(values.mean(dtype=float))
            for seed, values in self._find_values(sample).items()
        }

    def _find_values(self, sample: Sample) -> dict[int, np.ndarray]:
        if not len(self.rows(sample)):
            return {}

        def of(run: Run) -> np.ndarray:
            return self.metric.row_values(*self.outcome(run))

        return {
            seed: np.mean([of(run) for run in runs], axis=0) for seed, runs in sample.runs.items()
        }

    def predicts_one_class(self, run: Run) -> bool:
        truth, predicted = self.outcome(run)
        return bool(len(truth)) and np.ptp(predicted.classes) == 0 < np.ptp(truth)

    def _find_places(self, target: str, sources: tuple[str, ...]) -> tuple[np.ndarray, ...]:
        """Returns these rows' positions in the whole target, their labels, and their cluster
        numbers.
        """
        whole, rows = (self._scorer.rows(target, sources, part) for part in (WHOLE, self.splits))
        texts = np.unique(self._scorer.clusters[rows], return_inverse=True)[1]
        return np.searchsorted(whole, rows), self._scorer.labels[rows], texts


def gaps_text(gaps: Counter[str]) -> str:
    return ", ".join(f"{count} {status}" for status, count in sorted(gaps.items()))


def cell_of(by_seed: Sequence[float], bold: bool = False, remark: str = "") -> ScoreCell:
    if not by_seed:
        return ScoreCell(remark=remark)
    spread = stdev(by_seed) if len(by_seed) > 1 else None
    return ScoreCell(fmean(by_seed), spread, len(by_seed), bold, remark)
