"""The rules that choose a cell's settings and checkpoint: DomainBed's three.

Each is defined here alone, and listed in `RULES`.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Literal

from dgsweep.analysis.scores import VALIDATION, WHOLE, unseen
from dgsweep.analysis.study import Study
from dgsweep.datasets.splits import Split
from dgsweep.errors import DgsweepError
from dgsweep.store.manifest import Trial, TrialSettings
from dgsweep.store.record import FINAL, Record

# The epochs whose predictions a record holds beside the best epoch's, from fewest to most.
Epochs = Literal["none", "last", "all"]


@dataclass(frozen=True)
class Selection:
    settings: TrialSettings
    # None if the rule does not choose among epochs.
    epoch: int | None = None


class SelectionRule(ABC):
    # As a sweep file gives it, and as a table's note does.
    name: str
    description: str
    # The epochs that it needs a pooled method to record.
    epochs: Epochs = "none"
    # Whether it needs each trial trained again without each of its sources.
    leaves_sources_out = False
    # Whether it reads the labels of the target's validation split, which is then not reported on.
    uses_target_labels = False

    @abstractmethod
    def trial_scores(self, study: Study, trial: Trial) -> dict[int | None, float]:
        """Returns a finished trial's score at each epoch that may be chosen, or under None."""

    def output(self, record: Record, selection: Selection | None = None) -> str:
        """Returns the name of the record's predictions that are reported."""
        if selection and selection.epoch and (epochs := recorded_epochs(record)):
            return f"epoch-{min(selection.epoch, epochs[-1])}"
        return FINAL

    @property
    def reported_splits(self) -> tuple[Split, ...]:
        return (Split.TRAIN, Split.TEST) if self.uses_target_labels else WHOLE

    def select(self, study: Study, trials: Sequence[Trial]) -> Selection | None:
        return best_of(self.scores(study, trials))

    def scores(self, study: Study, trials: Sequence[Trial]) -> dict[Selection, float]:
        """Returns the score of each of one cell's settings, as a mean over the tuning seeds.

        Settings are compared on the seeds that all of those with any result have finished.
        """
        by_settings: dict[TrialSettings, dict[int, Trial]] = {}
        for trial in trials:
            if trial.seed in study.manifest.tuning_seeds and study.status(trial) == "done":
                by_settings.setdefault(trial.settings, {})[trial.seed] = trial
        if len({trial.settings for trial in trials}) == 1 and self.epochs != "all":
            # There is nothing to choose, so no record is read.
            return {Selection(settings): -math.inf for settings in by_settings}
        common = set(study.manifest.tuning_seeds).intersection(*by_settings.values())
        scores: dict[Selection, float] = {}
        for settings, by_seed in by_settings.items():
            runs = [self.trial_scores(study, by_seed[seed]) for seed in sorted(common or by_seed)]
            if not all(runs):
                raise DgsweepError(f"the rule {self.name} gave {trials[0].label} no score")
            for epoch in (epoch for epoch in runs[0] if all(epoch in run for run in runs)):
                score = fmean(run[epoch] for run in runs)
                scores[Selection(settings, epoch)] = -math.inf if math.isnan(score) else score
        return scores


class SourceValidation(SelectionRule):
    name, description = "source", "source validation"

    def trial_scores(self, study: Study, trial: Trial) -> dict[int | None, float]:
        record = study.record(trial.stages[-1])
        return {None: study.scorer.source_score(record, trial.sources, study.metric)}


class LeaveOneOut(SourceValidation):
    name, description = "leave-one-out", "leaving one source out"
    epochs, leaves_sources_out = "all", True

    def trial_scores(self, study: Study, trial: Trial) -> dict[int | None, float]:
        if not trial.left_out:
            return super().trial_scores(study, trial)
        records = map(study.record, trial.left_out_stages)
        held_out = [
            (record, study.scorer.rows(source, trial.sources, unseen(WHOLE, record)))
            for source, record in zip(trial.left_out, records, strict=True)
        ]
        epochs = min((recorded_epochs(record) for record, _ in held_out), key=len)
        outputs: dict[int | None, str] = {epoch: f"epoch-{epoch}" for epoch in epochs}
        return {
            epoch: fmean(study.scorer.score(*each, study.metric, output) for each in held_out)
            for epoch, output in (outputs or {None: FINAL}).items()
        }


class Oracle(SelectionRule):
    name, description = "oracle", "target validation (oracle: uses target labels)"
    epochs, uses_target_labels = "last", True

    def trial_scores(self, study: Study, trial: Trial) -> dict[int | None, float]:
        record = study.record(trial.stages[-1])
        rows = study.scorer.rows(trial.target, trial.sources, VALIDATION)
        return {None: study.scorer.score(record, rows, study.metric, self.output(record))}

    def output(self, record: Record, selection: Selection | None = None) -> str:
        return f"epoch-{epochs[-1]}" if (epochs := recorded_epochs(record)) else FINAL


RULES = {rule.name: rule for rule in (SourceValidation(), LeaveOneOut(), Oracle())}


def best_of(scores: dict[Selection, float]) -> Selection | None:
    """Returns the selection with the highest score. Ties go to the first."""
    return max(scores, key=scores.__getitem__, default=None)


def rank_sources(study: Study, single_stages: dict[str, str]) -> tuple[str, ...]:
    """The sources from hardest to easiest: by how a model of each does on the others."""
    sources = tuple(single_stages)

    def ease(source: str) -> float:
        record = study.record(single_stages[source])
        return study.scorer.source_score(record, sources, study.metric, skip=[source])

    return tuple(sorted(sources, key=ease))


def recorded_epochs(record: Record) -> list[int]:
    """Returns the epochs that have an output `epoch-N`. Only pooled methods with steps have any."""
    names = (name for name in record.probabilities if name.startswith("epoch-"))
    return sorted(int(name.removeprefix("epoch-")) for name in names)
