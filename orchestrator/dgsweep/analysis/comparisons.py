"""Each method against its baseline."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from dgsweep.analysis import statistics
from dgsweep.analysis.evaluation import Evaluation
from dgsweep.analysis.selected_runs import Arm
from dgsweep.analysis.statistics import Estimate


@dataclass(frozen=True)
class Comparison:
    arm: Arm
    other: Arm
    gap: Estimate
    on_a_new_domain: Estimate
    # Corrected for all the comparisons made together with this one.
    p_value: float
    chance_of_beating: float | None

    @property
    def is_real(self) -> bool:
        return self.p_value < statistics.LEVEL


def compare(evaluation: Evaluation, pairs: Sequence[tuple[Arm, Arm]]) -> list[Comparison]:
    """Compares each pair, with Holm's correction. Pairs with no finished seed in common are left
    out.
    """
    found = []
    for arm, other in pairs:
        sides = (list(arm.samples.values()), list(other.samples.values()))
        gap, new = (
            evaluation.estimate(*sides),
            evaluation.estimate(*sides, statistics.on_a_new_domain),
        )
        if gap and new:
            by_target = (
                [list(evaluation.scores(s).values()) for s in pair]
                for pair in zip(*sides, strict=True)
            )
            chance = fmean(statistics.chance_of_beating(*scores) for scores in by_target)
            found.append((arm, other, gap, new, None if gap.variance is None else chance))
    adjusted = statistics.holm([gap.p_value for _, _, gap, _, _ in found])
    return [
        Comparison(arm, other, gap, new, p_value, chance)
        for (arm, other, gap, new, chance), p_value in zip(found, adjusted, strict=True)
    ]


def against_baselines(evaluation: Evaluation, arms: Sequence[Arm]) -> list[Comparison]:
    return compare(
        evaluation, [(arm, other) for arm in arms if (other := evaluation.selected.baseline(arm))]
    )
