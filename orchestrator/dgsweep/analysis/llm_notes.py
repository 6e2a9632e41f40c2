"""The notes that say how a language model was prompted, and how often it was unreadable."""

import numpy as np

from dgsweep.analysis.selected_runs import Arm, SelectedRuns
from dgsweep.store.record import FINAL
from dgsweep.wording import shown_name
from dgsweep_trainers.settings import PromptingMethod


def llm_notes(selected: SelectedRuns) -> list[str]:
    return [
        _note(selected, arm, arm.kind(**runs[0].trial.settings.of("method")))
        for arm in selected.arms
        if issubclass(arm.kind, PromptingMethod) and (runs := arm.each_run())
    ]


def _note(selected: SelectedRuns, arm: Arm, method: PromptingMethod) -> str:
    study, trials = selected.study, {run.trial.stages[-1]: run.trial for run in arm.each_run()}
    prompt = method.describe_prompt(selected.manifest.labels)
    note = f"{arm.name} is {shown_name(method.model)} {prompt}"
    if not method.url:
        return note
    is_read = []
    for key, trial in trials.items():
        record, target = study.record(key), selected.manifest.domains.index(trial.target)
        own = study.scorer.domains[record.rows] == target
        is_read.append(record.probabilities[FINAL][own].any(axis=1))
    answers = np.concatenate(is_read)
    counts = f"Of its {len(answers):,} answers, {(~answers).sum():,} were unreadable"
    return f"{note} {counts} and count as wrong."
