"""What a reader of a language model's scores must be told."""

import json

import numpy as np

from dgsweep.analysis.evidence import Arm, Evidence
from dgsweep.store.record import FINAL
from dgsweep.wording import counted, shown_name
from dgsweep_trainers.direct.prompts import instruction_for


def llm_notes(evidence: Evidence) -> list[str]:
    return [_note(evidence, arm) for arm in evidence.arms if arm.method == "llm" and arm.each_run()]


def _note(evidence: Evidence, arm: Arm) -> str:
    study, trials = evidence.study, {run.trial.stages[-1]: run.trial for run in arm.each_run()}
    used = json.loads(next(iter(trials.values())).settings)
    told = instruction_for(used["instruction"], evidence.manifest.labels)
    examples = counted(used["shots"], "example")
    note = f"{arm.name} is {shown_name(used['model'])} with {examples}, told: “{told}”"
    if not used["url"]:
        return note
    is_read = []
    for key, trial in trials.items():
        record, target = study.record(key), evidence.manifest.domains.index(trial.target)
        own = study.scorer.domains[record.rows] == target
        is_read.append(record.probabilities[FINAL][own].any(axis=1))
    answers = np.concatenate(is_read)
    counts = f"Of its {len(answers):,} answers, {(~answers).sum():,} were unreadable"
    return f"{note} {counts} and count as wrong."
