"""Ensembles over seeds or orderings: the mean of their stored probabilities."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dgsweep.analysis.evaluation import Evaluation
from dgsweep.analysis.grid import CELLS_NOTE, interval_text, signed_text
from dgsweep.analysis.selected_runs import Arm, Run, Sample, SelectedRuns
from dgsweep.analysis.table import ScoreCell, Table, header_of


def ensemble_table(selected: SelectedRuns) -> Table:
    evaluation = Evaluation(selected, selected.arms)
    rows: list[list[ScoreCell | str]] = []
    for arm in selected.arms:
        for over in selected.manifest.sweep.ensembles:
            if not (joint := ensemble(arm, over)):
                continue
            ours, plain = list(joint.samples.values()), list(arm.samples.values())
            gain = (evaluation.mean(ours) or 0) - (evaluation.mean(plain) or 0)
            interval = (
                interval_text(evaluation.estimate(ours, plain)) if over == "orderings" else "–"
            )
            scores = [
                *(evaluation.score_cell([sample]) for sample in ours),
                evaluation.score_cell(ours),
            ]
            rows.append(
                [
                    selected.full_name(arm),
                    arm.target_access,
                    over,
                    *scores,
                    signed_text(gain),
                    interval,
                ]
            )
    notes = [
        evaluation.describe(),
        CELLS_NOTE,
        "The gain is over the mean of the ensemble's members. All the seeds make one ensemble,"
        " which has no interval. For a method of one source, the orderings are its sources.",
    ]
    header = header_of(
        ["method", "target access", "over"], selected.targets, ["mean", "gain", "95% interval"]
    )
    return Table(
        key="ensembles", title="Ensembles", header=header, rows=rows, notes=notes, text_columns=3
    )


def ensemble(arm: Arm, over: str) -> Arm | None:
    """Returns the arm with its runs joined over seeds or orderings, or None if a target has only
    one.
    """
    samples = {}
    for target, sample in arm.samples.items():
        groups = _members(sample, over)
        if not groups or any(len({r.trial.stages for r in runs}) < 2 for _, runs in groups):
            return None
        runs: dict[int, list[Run]] = {}
        for seed, members in groups:
            runs.setdefault(seed, []).append(_joined(members))
        samples[target] = replace(sample, runs=runs)
    return replace(arm, samples=samples)


def _members(sample: Sample, over: str) -> list[tuple[int, Sequence[Run]]]:
    if over == "orderings":
        return list(sample.runs.items())
    return [(0, runs) for runs in zip(*sample.runs.values(), strict=True)]


def _joined(runs: Sequence[Run]) -> Run:
    def mean() -> np.ndarray:
        return np.mean([run.predictions.probabilities() for run in runs], axis=0, dtype=float)

    first, found = runs[0].predictions, mean()
    # Where no member gave a readable answer, the first one's wrong class stands.
    classes = np.where(found.any(axis=1), found.argmax(axis=1), first.classes)
    return replace(runs[0], predictions=replace(first, classes=classes, probabilities=mean))
