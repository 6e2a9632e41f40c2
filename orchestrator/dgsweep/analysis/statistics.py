"""Intervals and tests. docs/results-guide.md gives the formulas and their simulated coverage."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

LEVEL = 0.05


@dataclass(frozen=True)
class Estimate:
    """Without a `variance`, as with one seed, nothing is certain: the interval is unbounded."""

    value: float
    variance: float | None = None
    degrees: float = math.inf

    @property
    def margin(self) -> float:
        if self.variance is None:
            return math.inf
        return float(special.stdtrit(self.degrees, 1 - LEVEL / 2)) * math.sqrt(self.variance)

    @property
    def interval(self) -> tuple[float, float]:
        return self.value - self.margin, self.value + self.margin

    @property
    def p_value(self) -> float:
        """Two-sided, against zero."""
        if self.variance is None or not self.value:
            return 1.0
        if not self.variance:
            return 0.0
        return float(2 * special.stdtr(self.degrees, -abs(self.value) / math.sqrt(self.variance)))


@dataclass(frozen=True)
class Scores:
    """One target's score as a mean: of `values`, which are [seeds, test rows].

    Rows with the same number in `texts` are copies, and count as one draw.
    """

    values: np.ndarray
    texts: np.ndarray


def row_values(truth: np.ndarray, predicted: np.ndarray, classes: int, metric: str) -> np.ndarray:
    """A value per row whose mean is the metric, in percent, and whose variance is the metric's.

    Macro-F1 is no mean, so a row gets the score plus its first-order influence on it.
    """
    right = truth == predicted
    if metric == "accuracy":
        return 100.0 * right
    mentions = np.bincount(truth, minlength=classes) + np.bincount(predicted, minlength=classes)
    present, shares = np.count_nonzero(mentions), np.maximum(mentions, 1) / len(truth)
    f1 = 2 * np.bincount(truth[right], minlength=classes) / len(truth) / shares
    influence = (2 * right - f1[truth]) / shares[truth] - f1[predicted] / shares[predicted]
    return 100 * (f1.sum() + influence) / present


def over_seeds_and_rows(targets: Sequence[Scores]) -> Estimate:
    """The mean over these targets, uncertain by what redrawing seeds and test rows would do.

    This is the two-way bootstrap's variance in closed form, less its biases: with few seeds,
    drawing them with replacement understates their variance, and counts the noise between a
    seed and a row three times.
    """
    seeds = over_seeds(np.mean([target.values.mean(axis=1) for target in targets], axis=0))
    if seeds.variance is None:
        return seeds
    rows = sum(map(_row_variance, targets)) / len(targets) ** 2
    return _sum_of(seeds.value, (seeds.variance, seeds.degrees), (rows, math.inf))


def on_a_new_domain(targets: Sequence[Scores]) -> Estimate:
    """A prediction for one more domain like these: it covers their differences too."""
    by_target = np.array([target.values.mean(axis=1) for target in targets])
    count, seeds = by_target.shape
    if count < 2 or seeds < 2:
        return Estimate(float(by_target.mean()))
    between = float(by_target.mean(axis=1).var(ddof=1)) * (1 + 1 / count)
    # A seed that is lucky everywhere moves all targets together, which their spread cannot show.
    covariance = np.cov(by_target)
    shared = (covariance.sum() - covariance.trace()) / (count * (count - 1) * seeds)
    found = _sum_of(float(by_target.mean()), (between, count - 1), (max(shared, 0), seeds - 1))
    known = over_seeds_and_rows(targets)
    return found if found.margin >= known.margin else known


def over_seeds(values: Sequence[float] | np.ndarray) -> Estimate:
    if len(values) < 2:
        return Estimate(float(np.mean(values)))
    variance = float(np.var(values, ddof=1)) / len(values)
    return Estimate(float(np.mean(values)), variance, len(values) - 1)


def holm(p_values: Sequence[float]) -> list[float]:
    """Adjusts p-values so that the chance of any false finding among them is at most the level."""
    order = np.argsort(p_values)
    scaled = np.asarray(p_values)[order] * np.arange(len(order), 0, -1)
    return np.minimum(np.maximum.accumulate(scaled), 1)[np.argsort(order)].tolist()


def chance_of_beating(ours: Sequence[float], theirs: Sequence[float]) -> float:
    """That a run of ours beats a run of theirs, ties counting half (Agarwal et al., 2021)."""
    return float(np.mean(np.sign(np.subtract.outer(ours, theirs).round(6))) + 1) / 2


def _row_variance(target: Scores) -> float:
    """The part that all seeds share. What differs between them is in the seeds' variance."""
    seeds, rows = target.values.shape
    centred = target.values - target.values.mean(axis=1, keepdims=True)
    by_text = np.stack([np.bincount(target.texts, weights) for weights in centred])
    shared = (by_text.sum(axis=0) ** 2).sum() - (by_text**2).sum()
    return max(float(shared), 0) / (seeds * (seeds - 1) * rows**2)


def _sum_of(value: float, *parts: tuple[float, float]) -> Estimate:
    """Adds (variance, degrees of freedom) pairs, with Satterthwaite's degrees of freedom."""
    total = sum(variance for variance, _ in parts)
    spread = sum(variance**2 / degrees for variance, degrees in parts)
    return Estimate(value, total, total**2 / spread if spread else math.inf)
