"""Ways to pick one of a method's orderings, or of its single sources, after all have run."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from statistics import fmean

from dgsweep.analysis.evaluation import Evaluation
from dgsweep.analysis.selected_runs import Arm, Sample, pooled
from dgsweep.analysis.selection import rank_sources
from dgsweep.store.manifest import RANKED, Ordering

SOURCE_PICKED = "picked on sources"
ANTI_CURRICULUM, CURRICULUM = RANKED
ANTI_CURRICULUM_ORACLE, CURRICULUM_ORACLE = "anti-curriculum, oracle", "curriculum, oracle"
BEST = "best, oracle"


def under_policy(evaluation: Evaluation, arm: Arm, policy: str) -> Arm | None:
    """Returns the arm with the ordering that the policy picks, or None if its runs are missing."""
    for other in evaluation.selected.arms_of(arm.architecture):
        if (other.label, other.policy) == (arm.label, policy):
            return other
    samples = {}
    for target in arm.samples:
        options = evaluation.selected.by_ordering(arm, target)
        sample = POLICIES[policy](evaluation, arm, options) if options else None
        if sample is None:
            return None
        samples[target] = sample
    return replace(arm, samples=samples, policy=policy, oracle=arm.oracle or "oracle" in policy)


def _source_picked(evaluation: Evaluation, arm: Arm, options: dict[Ordering, Sample]) -> Sample:
    """Picks, for each seed, the run with the best validation score over all the sources."""
    every = pooled(list(options.values()))
    picks = {
        seed: [max(runs, key=lambda run: run.source_score)] for seed, runs in every.runs.items()
    }
    return replace(every, runs=picks)


def _best(evaluation: Evaluation, arm: Arm, options: dict[Ordering, Sample]) -> Sample:
    best = max(options.values(), key=lambda sample: evaluation.mean([sample]) or -1)
    return replace(best, gaps=pooled(list(options.values())).gaps)


def _ranked(
    evaluation: Evaluation, arm: Arm, options: dict[Ordering, Sample], step: int, oracle: bool
) -> Sample | None:
    """Hardest source first if `step` is 1, and easiest first if it is −1."""
    study, every = evaluation.selected.study, pooled(list(options.values()))
    singles = _single_source_stages(evaluation, arm, every)
    if not singles:
        return None
    if oracle:
        rows = evaluation.rows(every)

        def ease(source: str) -> float:
            records = (study.record(keys[source]) for keys in singles.values())
            return fmean(study.scorer.score(record, rows, evaluation.metric) for record in records)

        return options.get(tuple(sorted(every.sources, key=ease))[::step])
    orders = {seed: rank_sources(study, keys)[::step] for seed, keys in singles.items()}
    if not set(orders.values()) <= options.keys():
        return None
    return replace(every, runs={seed: options[order].runs[seed] for seed, order in orders.items()})


def _single_source_stages(
    evaluation: Evaluation, arm: Arm, every: Sample
) -> dict[int, dict[str, str]]:
    """Returns the key of a single-source model, by seed and source.

    They come from the method that ranks sources, or else from the first stages of the arm's chains.
    """
    arms = sorted(evaluation.selected.arms_of(arm.architecture), key=lambda a: a.label != a.method)
    single = next((other for other in arms if other.kind.ranks_sources), None)
    runs = single.samples[every.target].runs if single else every.runs
    found = {}
    for seed in every.runs.keys() & runs.keys():
        keys = {run.trial.ordering[0]: run.trial.stages[0] for run in runs[seed]}
        if len(keys) == len(every.sources) and all(
            map(evaluation.selected.study.has_record, keys.values())
        ):
            found[seed] = {source: keys[source] for source in every.sources}
    return dict(sorted(found.items()))


POLICIES: dict[str, Callable[[Evaluation, Arm, dict[Ordering, Sample]], Sample | None]] = {
    SOURCE_PICKED: _source_picked,
    ANTI_CURRICULUM: partial(_ranked, step=1, oracle=False),
    CURRICULUM: partial(_ranked, step=-1, oracle=False),
    ANTI_CURRICULUM_ORACLE: partial(_ranked, step=1, oracle=True),
    CURRICULUM_ORACLE: partial(_ranked, step=-1, oracle=True),
    BEST: _best,
}
