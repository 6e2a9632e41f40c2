"""The runs that stand for a sweep. Nothing here imports wandb."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from statistics import fmean
from typing import TYPE_CHECKING, Any

from dgsweep.analysis.evaluation import Evaluation
from dgsweep.analysis.report import Report
from dgsweep.analysis.results import trial_row
from dgsweep.analysis.table import Table
from dgsweep.hashing import digest
from dgsweep.store.manifest import Cell, Trial
from dgsweep.wording import shown_name
from dgsweep_trainers.metrics import reported_metrics

if TYPE_CHECKING:
    from dgsweep.reports.figures.chart import Chart

# The config field by which a view finds its sweep's runs. A name is not enough, since a project
# may get sweeps of one name from several stores, and the client sends `sweep` as `Sweep`.
SWEEP_ID = "sweep_id"
# Raise it when runs gain a key, so that those already sent are sent again.
_RUNS_VERSION = 2


@dataclass(frozen=True, kw_only=True)
class RunContent:
    name: str
    job_type: str
    config: dict[str, Any]
    summary: dict[str, Any]
    history: list[dict[str, float]] = field(default_factory=list)
    tables: list[Table] = field(default_factory=list)
    charts: "list[Chart]" = field(default_factory=list)


@dataclass(frozen=True)
class PlannedRun:
    # Which run this is, and what is in it: a run is sent again only when its version changes.
    identity: str
    version: str
    content: Callable[[], RunContent]


def planned_runs(
    report: Report, sweep: str, known: Callable[[str, str], bool], final: bool
) -> Iterator[PlannedRun]:
    """Yields the sweep's runs. Unless `final`, these are only the finished cells, with no summary.

    `sweep` is the sweep's key in the ledger. `known(identity, version)` says whether that version
    has been sent, which spares reading the records of a finished cell.
    """
    study, manifest = report.selected.study, report.manifest
    versions = []
    for cell, trials in study.cells.items():
        identity = digest(sweep, cell)
        finished = version = digest(trials, manifest.select[0], manifest.metric, _RUNS_VERSION)
        if not known(identity, finished):
            statuses = [study.status(trial) for trial in trials]
            if set(statuses) != {"done"}:
                version = digest(finished, statuses)
                if not final or set(statuses) == {"pending"}:
                    continue
        versions.append(version)
        yield PlannedRun(identity, version, partial(_cell, report, cell))
        for trial in trials if manifest.wandb.runs == "trial" else ():
            if version == finished or study.status(trial) == "done":
                content = partial(_trial, report, trial)
                yield PlannedRun(digest(identity, trial), f"done {_RUNS_VERSION}", content)
    if final:
        version = digest(versions, len(manifest.trials), manifest.select, manifest.wandb.text)
        yield PlannedRun(digest(sweep), version, partial(_summary, report))


def _cell(report: Report, cell: Cell) -> RunContent:
    selected = report.selected
    sample, first = selected.sample(cell), selected.study.cells[cell][0]
    # The same rows as in the report, where all the architecture's methods are compared.
    peers = [trials[0] for other, trials in selected.study.cells.items() if other[:2] == cell[:2]]
    summary: dict[str, Any] = {status: sample.gaps[status] for status in ("failed", "pending")}
    for metric in reported_metrics(report.manifest.metric):
        score = Evaluation(selected, peers, metric=metric).score_cell([sample])
        name = metric.column
        summary |= {name: score.mean, f"{name}_sd": score.spread, "seeds": score.count}
    runs = sample.each_run()
    if runs:
        summary["source_score"] = fmean(run.source_score for run in runs)
    config = _config(report, runs[0].trial if runs else first) | {"selection": selected.rule.name}
    if selected.rule.uses_target_labels:
        config["target_access"] = "oracle"
    return RunContent(
        name=" ".join(filter(None, cell)), job_type="cell", config=config, summary=summary
    )


def _trial(report: Report, trial: Trial) -> RunContent:
    study = report.selected.study
    row = trial_row(study, trial)
    scores = (metric.column for metric in reported_metrics(study.manifest.metric))
    history = [
        point | {"stage": stage}
        for stage, key in enumerate(trial.stages, start=1)
        if study.has_record(key)
        for point in study.record(key).metadata["curve"]
    ]
    return RunContent(
        name=" ".join(filter(None, (*trial.cell, f"seed {trial.seed}"))),
        job_type="trial",
        config=_config(report, trial) | {"seed": trial.seed},
        summary={name: row.get(name) for name in (*scores, "source_accuracy")},
        history=history,
    )


def _summary(report: Report) -> RunContent:
    from dgsweep.reports.figures import charts

    manifest = report.manifest
    return RunContent(
        name=f"{manifest.name} summary",
        job_type="summary",
        config={"sweep": manifest.name, "data": manifest.data},
        summary={"answer": " ".join([report.answer.headline, *report.answer.details, report.data])},
        tables=report.tables,
        charts=[chart for chart in charts(report) if manifest.wandb.text or not chart.quotes_text],
    )


def _config(report: Report, trial: Trial) -> dict[str, Any]:
    setup = report.manifest.setups[trial.architecture]
    # W&B reads a dot as nesting. The model is in `input`, without the path of any folder.
    settings = {name.replace(".", "_"): value for name, value in trial.settings.values.items()}
    settings.pop("architecture_model", None)
    if isinstance(model := settings.get("model"), str):
        settings["model"] = shown_name(model)
    return {
        "sweep": report.manifest.name,
        "data": report.manifest.data,
        "target": trial.target,
        "ordering": trial.cell.ordering,
        "architecture": trial.architecture,
        "input": setup.input,
        "method": trial.method,
        "label": trial.label,
        "target_access": trial.access,
        "settings": settings,
    }
