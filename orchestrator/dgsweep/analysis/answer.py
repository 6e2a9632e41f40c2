"""Which method to use, and whether its lead is real."""

from dataclasses import dataclass

from dgsweep.analysis import statistics
from dgsweep.analysis.basis import Basis
from dgsweep.analysis.comparisons import compare
from dgsweep.analysis.evidence import Arm, Evidence
from dgsweep.analysis.grid import interval_text, signed_text

_NAMES_SHOWN = 6


@dataclass(frozen=True)
class Answer:
    headline: str
    details: list[str]


def answer(evidence: Evidence) -> Answer:
    basis = Basis(evidence, evidence.arms)
    means = {arm: m for arm in evidence.arms if (m := basis.mean(arm.samples.values())) is not None}
    if not means:
        return Answer("No method has finished every target yet.", [])

    def name(arm: Arm) -> str:
        return arm.name + (f" on {arm.architecture}" if len(evidence.architectures) > 1 else "")

    best, *others = sorted(means, key=means.__getitem__, reverse=True)
    comparisons = compare(basis, [(best, other) for other in others])
    level = [name(c.other) for c in comparisons if not c.is_real]
    tested = any(c.gap.variance is not None for c in comparisons)
    if not others:
        headline = f"{name(best)} is the only method with results."
    elif not tested:
        headline = f"{name(best)} scores highest, but one seed cannot show that its lead is real."
    elif level or len(comparisons) < len(others):
        count = len(level) + len(others) - len(comparisons)
        rivals = "1 other method is" if count == 1 else f"{count} other methods are"
        headline = f"{name(best)} scores highest, but {rivals} within noise of it."
    else:
        headline = f"Use {name(best)}: it beats every other method, and the gap is real."

    details = [_score(basis, best, means[best], bool(others))]
    if comparisons:
        nearest = comparisons[0]
        lead = f"Lead over {name(nearest.other)}: {signed_text(nearest.gap.value)} points"
        if nearest.gap.variance is None:
            details.append(f"{lead}. Run three seeds or more to get intervals.")
        else:
            details.append(f"{lead} (95% interval {interval_text(nearest.gap)}).")
        if nearest.on_a_new_domain.variance is not None:
            details.append(
                f"On a new domain, expect a lead of {interval_text(nearest.on_a_new_domain)}."
            )
    if tested and level:
        more = f" and {len(level) - _NAMES_SHOWN} more" if len(level) > _NAMES_SHOWN else ""
        details.append(f"Not distinguishable from it: {', '.join(level[:_NAMES_SHOWN])}{more}.")
    if best.target_access != "none":
        details.append(f"It uses the target's {best.target_access}.")
    if gaps := sum(sample.gaps.total() for arm in evidence.arms for sample in arm.samples.values()):
        details.append(f"Provisional: {gaps:,} of the trials have failed or are pending.")
    return Answer(headline, details)


def _score(basis: Basis, arm: Arm, mean: float, was_selected: bool) -> str:
    count = len(arm.samples)
    text = f"Mean {basis.metric} {mean:.1f} on {count} unseen target{'s' * (count > 1)}"
    if was_selected:
        text += " (selected on these targets, so a little optimistic)"
    new = basis.estimate(arm.samples.values(), estimator=statistics.on_a_new_domain)
    if new and new.variance is not None:
        text += f"; on a new domain, expect {interval_text(new, signed=False)}"
    return text + "."
