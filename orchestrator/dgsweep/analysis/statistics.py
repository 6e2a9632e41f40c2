"""Intervals and tests. docs/results-guide.md gives the formulas and their simulated coverage."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import optimize, special

LEVEL = 0.05
_SMALLEST_P = 1e-12


@dataclass(frozen=True)
class Estimate:
    """A value, and the independent parts of its variance, each with its degrees of freedom.

    Without any, as with one seed, nothing is certain: the interval is unbounded.
    """

    value: float
    parts: tuple[tuple[float, float], ...] = ()

    @property
    def variance(self) -> float | None:
        return sum(variance for variance, _ in self.parts) if self.parts else None

    @property
    def margin(self) -> float:
        return self._margin_at(LEVEL) if self.parts else math.inf

    @property
    def interval(self) -> tuple[float, float]:
        return self.value - self.margin, self.value + self.margin

    @property
    def p_value(self) -> float:
        """The level at which the interval just reaches zero."""
        if not self.parts or abs(self.value) < 1e-9:
            return 1.0
        if self._margin_at(_SMALLEST_P) < abs(self.value):
            return _SMALLEST_P

        def overshoot(log_level: float) -> float:
            return self._margin_at(math.exp(log_level)) - abs(self.value)

        return math.exp(optimize.brentq(overshoot, math.log(_SMALLEST_P), 0, xtol=1e-8))

    def _margin_at(self, level: float) -> float:
        """Each part takes its own t quantile (Banerjee, 1961). Pooling their degrees of freedom,
        as Satterthwaite does, covers too little with three seeds."""
        return math.sqrt(sum(v * special.stdtrit(df, level / 2) ** 2 for v, df in self.parts))


@dataclass(frozen=True)
class Scores:
    """One target's results, as `values` of shape [seeds, test rows] whose mean is the score.

    Rows with the same number in `texts` are copies, and count as one draw.
    """

    values: np.ndarray
    texts: np.ndarray


def over_seeds_and_rows(targets: Sequence[Scores]) -> Estimate:
    """The mean over these targets, uncertain by what redrawing seeds and test rows would do.

    This is the two-way bootstrap's variance in closed form, less its biases: with few seeds,
    drawing them with replacement understates their variance, and counts the noise between a
    seed and a row three times.
    """
    seeds = over_seeds(np.mean([target.values.mean(axis=1) for target in targets], axis=0))
    if seeds.variance is None:
        return seeds
    rows, noise = np.sum([_row_variances(target) for target in targets], axis=0) / len(targets) ** 2
    both = Estimate(seeds.value, (*seeds.parts, (rows, math.inf)))
    # A few seeds may agree by luck, but they cannot really be steadier than their rows' noise.
    return _widest(both, Estimate(seeds.value, ((rows + noise, math.inf),)))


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
    found = Estimate(float(by_target.mean()), ((between, count - 1), (max(shared, 0), seeds - 1)))
    return _widest(found, over_seeds_and_rows(targets))


def over_seeds(values: Sequence[float] | np.ndarray) -> Estimate:
    if len(values) < 2:
        return Estimate(float(np.mean(values)))
    variance = float(np.var(values, ddof=1)) / len(values)
    return Estimate(float(np.mean(values)), ((variance, len(values) - 1),))


def holm(p_values: Sequence[float]) -> list[float]:
    """Adjusts p-values so that the chance of any false finding among them is at most the level."""
    order = np.argsort(p_values)
    scaled = np.asarray(p_values)[order] * np.arange(len(order), 0, -1)
    return np.minimum(np.maximum.accumulate(scaled), 1)[np.argsort(order)].tolist()


def chance_of_beating(ours: Sequence[float], theirs: Sequence[float]) -> float:
    """Returns the chance that a run of ours beats one of theirs (Agarwal et al., 2021).

    A tie counts half.
    """
    return float(np.mean(np.sign(np.subtract.outer(ours, theirs).round(6))) + 1) / 2


def _widest(*estimates: Estimate) -> Estimate:
    return max(estimates, key=lambda estimate: estimate.margin)


def _row_variances(target: Scores) -> tuple[float, float]:
    """The variance of the mean from what all seeds find in a row, and from where they differ."""
    seeds, rows = target.values.shape
    centred = target.values - target.values.mean(axis=1, keepdims=True)
    by_text = np.stack([np.bincount(target.texts, weights) for weights in centred])
    shared = (by_text.sum(axis=0) ** 2).sum() - (by_text**2).sum()
    noise = by_text.var(axis=0, ddof=1).sum()
    return max(shared, 0) / (seeds * (seeds - 1) * rows**2), noise / (seeds * rows**2)
