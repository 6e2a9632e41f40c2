"""Which method to use, and whether its lead is real."""

from dataclasses import dataclass, replace
from statistics import fmean

from dgsweep.analysis import statistics
from dgsweep.analysis.comparisons import Comparison, compare
from dgsweep.analysis.evaluation import Evaluation
from dgsweep.analysis.grid import interval_text, signed_text
from dgsweep.analysis.selected_runs import Arm, SelectedRuns
from dgsweep.wording import counted

_NAMES_SHOWN = 6
_TARGETS_TO_PREDICT = 3


@dataclass(frozen=True)
class Answer:
    headline: str
    details: list[str]


def answer(selected: SelectedRuns) -> Answer:
    evaluation = Evaluation(selected, selected.arms)
    name = selected.full_name
    scores = {
        arm: found for arm in selected.arms if (found := evaluation.by_seed(arm.samples.values()))
    }
    # Methods are ranked on the same seeds, or an unfinished sweep would rank luck.
    seeds = set.intersection(*map(set, scores.values())) if scores else set()
    gaps = sum(sample.gaps.total() for arm in selected.arms for sample in arm.samples.values())
    provisional = [f"Provisional: {counted(gaps, 'trial')} failed or pending."] if gaps else []
    if not seeds:
        return Answer("Too few trials have finished to rank the methods.", provisional)
    means = {arm: fmean(by_seed[seed] for seed in seeds) for arm, by_seed in scores.items()}
    best, *others = sorted(means, key=means.__getitem__, reverse=True)
    comparisons = compare(evaluation, [(_on_seeds(best, seeds), other) for other in others])
    level = [name(c.other) for c in comparisons if not c.is_real]
    unranked = [name(arm) for arm in selected.arms if arm not in means]

    leads = (
        "ties for the highest score"
        if others and means[others[0]] == means[best]
        else "scores highest"
    )
    if unranked:
        headline = f"No verdict yet: {_listed(unranked)} cannot be ranked."
        headline += f" Of the rest, {name(best)} {leads}."
    elif not others:
        headline = f"{name(best)} is the sweep's only method."
    elif len(seeds) < 2:
        headline = f"{name(best)} {leads}, but one seed cannot show that a lead is real."
    elif level:
        headline = f"{name(best)} {leads}, within noise of {counted(len(level), 'other method')}."
    else:
        headline = f"Use {name(best)}: it beats every other method, and the gap is real."

    details = [_score(evaluation, best, means[best], bool(others))]
    if comparisons:
        details += _lead(comparisons[0], name(comparisons[0].other))
    if len(seeds) > 1 and level:
        details.append(f"Not distinguishable from it: {_listed(level)}.")
    for floor in (c for c in comparisons[1:] if c.other.kind.is_floor):
        details.append(_gap_text(floor, f"the floor, {name(floor.other)}") + ".")
    if best.target_access != "none":
        details.append(f"It uses the target's {best.target_access}.")
    if any(map(evaluation.predicts_one_class, best.each_run())):
        details.append(
            "Some of its runs predict one class for every row, so it may not have learnt."
        )
    return Answer(headline, details + provisional)


def _on_seeds(arm: Arm, seeds: set[int]) -> Arm:
    samples = {
        target: replace(sample, runs={seed: sample.runs[seed] for seed in sorted(seeds)})
        for target, sample in arm.samples.items()
    }
    return replace(arm, samples=samples)


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else ""
    return ", ".join(names[:_NAMES_SHOWN]) + more


def _gap_text(found: Comparison, rival: str) -> str:
    interval = "" if found.gap.variance is None else f" (95% interval {interval_text(found.gap)})"
    return f"Lead over {rival}: {signed_text(found.gap.value)} points{interval}"


def _lead(nearest: Comparison, rival: str) -> list[str]:
    lead = _gap_text(nearest, rival)
    if nearest.gap.variance is None:
        return [f"{lead}. Run three seeds or more to get intervals."]
    lines = [f"{lead}."]
    if len(nearest.arm.samples) < _TARGETS_TO_PREDICT:
        return [*lines, "With fewer than three targets, little can be said of a new domain."]
    return [*lines, f"On a new domain, expect a lead of {interval_text(nearest.on_a_new_domain)}."]


def _score(evaluation: Evaluation, arm: Arm, mean: float, was_selected: bool) -> str:
    count = len(arm.samples)
    text = f"Mean {evaluation.metric.title} {mean:.1f} on {counted(count, 'unseen target')}"
    if was_selected:
        text += " (selected on these targets, so a little optimistic)"
    new = evaluation.estimate(arm.samples.values(), interval_method=statistics.on_a_new_domain)
    if new and new.variance is not None and count >= _TARGETS_TO_PREDICT:
        text += f"; on a new domain, expect {interval_text(new, signed=False)}"
    return text + "."
