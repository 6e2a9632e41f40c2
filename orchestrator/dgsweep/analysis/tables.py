"""The summary of a sweep, as tables of text."""

from dataclasses import dataclass
from statistics import fmean, stdev

from dgsweep.analysis.scores import unseen
from dgsweep.analysis.selection import RULE_NAMES, chosen_output, reported_splits, select
from dgsweep.analysis.study import Study
from dgsweep.store.manifest import Trial


@dataclass(frozen=True)
class Table:
    title: str
    header: list[str]
    rows: list[list[str]]
    notes: list[str]


def summary_tables(study: Study) -> list[Table]:
    """Methods by targets, for each architecture and selection rule."""
    architectures = dict.fromkeys(cell.architecture for cell in study.cells)
    return [_summary(study, name, rule) for rule in study.manifest.select for name in architectures]


def _summary(study: Study, architecture: str, rule: str) -> Table:
    manifest = study.manifest
    grid: dict[str, dict[str, list[list[Trial]]]] = {}
    for cell, trials in study.cells.items():
        if cell.architecture == architecture:
            label = f"{cell.label} ({cell.ordering})" if trials[0].ordering_rule else cell.label
            grid.setdefault(label, {}).setdefault(cell.target, []).append(trials)
    targets = list(dict.fromkeys(cell.target for cell in study.cells))
    rows = []
    for label, by_target in grid.items():
        scores = [_by_seed(study, by_target[target], rule) for target in targets]
        seeds = set(scores[0]).intersection(*scores)
        mean = {seed: fmean(by_seed[seed] for by_seed in scores) for seed in seeds}
        texts = [
            _text(by_seed) + _gaps(study, by_target[target])
            for by_seed, target in zip(scores, targets, strict=True)
        ]
        rows.append([label, *texts, _text(mean)])
    notes = [
        f"Data: {manifest.data}, {manifest.description}.",
        "Mean ± standard deviation over seeds, each averaged over its orderings or single sources.",
        f"Settings chosen by {RULE_NAMES[rule]}.",
    ]
    title = f"{manifest.name}: {manifest.metric} on each unseen target, {architecture}"
    return Table(title, ["method", *targets, "mean"], rows, notes)


def _by_seed(study: Study, cells: list[list[Trial]], rule: str) -> dict[int, float]:
    scores: dict[int, list[float]] = {}
    for trials in cells:
        choice = select(study, trials, rule)
        for trial in trials:
            if choice and trial.settings == choice.settings and study.status(trial) == "done":
                record = study.record(trial.stages[-1])
                rows = study.scorer.rows(
                    trial.target, trial.sources, unseen(reported_splits(rule), record)
                )
                output = chosen_output(record, rule, choice)
                score = study.scorer.score(record, rows, study.manifest.metric, output)
                scores.setdefault(trial.seed, []).append(score)
    return {seed: fmean(values) for seed, values in scores.items()}


def _text(by_seed: dict[int, float]) -> str:
    values = list(by_seed.values())
    if not values:
        return "–"
    return f"{fmean(values):.1f}" + (f" ± {stdev(values):.1f}" if len(values) > 1 else "")


def _gaps(study: Study, cells: list[list[Trial]]) -> str:
    statuses = [study.status(trial) for trials in cells for trial in trials]
    gaps = [f"{statuses.count(s)} {s}" for s in ("failed", "pending") if s in statuses]
    return f" ({', '.join(gaps)})" if gaps else ""
