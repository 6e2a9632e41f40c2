"""Choosing a cell's settings and checkpoint, by DomainBed's three rules."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from dgsweep.analysis.scores import VALIDATION, WHOLE, unseen
from dgsweep.analysis.study import Study
from dgsweep.datasets.splits import Split
from dgsweep.store.manifest import Trial
from dgsweep.store.record import FINAL, Record

RULE_NAMES = {
    "source": "source validation",
    "leave-one-out": "leaving one source out",
    "oracle": "target validation (oracle: uses target labels)",
}


@dataclass(frozen=True)
class Choice:
    settings: str
    # The epoch that leave-one-out chose, if it had any to choose from.
    epoch: int | None = None


def reported_splits(rule: str) -> tuple[Split, ...]:
    """The target's rows that a rule has not looked at."""
    return (Split.TRAIN, Split.TEST) if rule == "oracle" else WHOLE


def chosen_output(record: Record, rule: str, choice: Choice | None = None) -> str:
    epochs = _epochs(record)
    if epochs and rule == "oracle":
        return f"epoch-{epochs[-1]}"
    if epochs and choice and choice.epoch:
        return f"epoch-{min(choice.epoch, epochs[-1])}"
    return FINAL


def select(study: Study, trials: Sequence[Trial], rule: str) -> Choice | None:
    return best_of(merits_of(study, trials, rule))


def best_of(merits: dict[Choice, float]) -> Choice | None:
    """Ties go to the first."""
    return max(merits, key=merits.__getitem__, default=None)


def merits_of(study: Study, trials: Sequence[Trial], rule: str) -> dict[Choice, float]:
    """What the rule makes of one cell's settings, as means over the tuning seeds.

    Settings are compared on the seeds that all of those with any result have finished.
    """
    by_settings: dict[str, dict[int, Trial]] = {}
    for trial in trials:
        if trial.seed in study.manifest.tuning_seeds and study.status(trial) == "done":
            by_settings.setdefault(trial.settings, {})[trial.seed] = trial
    if len({trial.settings for trial in trials}) == 1 and rule != "leave-one-out":
        # There is nothing to choose, so no record is read.
        return {Choice(settings): -math.inf for settings in by_settings}
    common = set(study.manifest.tuning_seeds).intersection(*by_settings.values())
    merits: dict[Choice, float] = {}
    for settings, by_seed in by_settings.items():
        runs = [_merits(study, by_seed[seed], rule) for seed in sorted(common or by_seed)]
        for epoch in (epoch for epoch in runs[0] if all(epoch in run for run in runs)):
            merit = fmean(run[epoch] for run in runs)
            merits[Choice(settings, epoch)] = -math.inf if math.isnan(merit) else merit
    return merits


def rank_sources(study: Study, single_stages: dict[str, str]) -> tuple[str, ...]:
    """The sources from hardest to easiest: by how a model of each does on the others."""
    sources = tuple(single_stages)

    def ease(source: str) -> float:
        record = study.record(single_stages[source])
        return study.scorer.source_score(record, sources, study.manifest.metric, skip=[source])

    return tuple(sorted(sources, key=ease))


def _merits(study: Study, trial: Trial, rule: str) -> dict[int | None, float]:
    """What the rule makes of a trial, for each checkpoint that it may choose."""
    scorer, metric = study.scorer, study.manifest.metric
    record = study.record(trial.stages[-1])
    if rule == "oracle":
        rows = scorer.rows(trial.target, trial.sources, VALIDATION)
        return {None: scorer.score(record, rows, metric, chosen_output(record, rule))}
    if rule == "source" or not trial.left_out:
        return {None: scorer.source_score(record, trial.sources, metric)}
    held_out = [
        (probe, scorer.rows(source, trial.sources, unseen(WHOLE, probe)))
        for source, probe in zip(
            trial.left_out, map(study.record, trial.left_out_stages), strict=True
        )
    ]
    epochs = min((_epochs(probe) for probe, _ in held_out), key=len)
    outputs: dict[int | None, str] = {epoch: f"epoch-{epoch}" for epoch in epochs}
    return {
        epoch: fmean(scorer.score(probe, rows, metric, output) for probe, rows in held_out)
        for epoch, output in (outputs or {None: FINAL}).items()
    }


def _epochs(record: Record) -> list[int]:
    names = (name for name in record.probabilities if name.startswith("epoch-"))
    return sorted(int(name.removeprefix("epoch-")) for name in names)
