"""One row per trial."""

import math

import pyarrow as pa

from dgsweep.analysis.scores import WHOLE, unseen
from dgsweep.analysis.study import Study
from dgsweep.store.manifest import Trial
from dgsweep_trainers.metrics import ACCURACY, reported_metrics

_TEXTS = ("target", "ordering", "architecture", "method", "settings")


def results_table(*studies: Study) -> pa.Table:
    """Scores are percentages on the whole target, at the weights that the sources chose."""
    metrics = reported_metrics(*(study.manifest.metric for study in studies))
    columns = [
        *((name, pa.string()) for name in _TEXTS),
        ("seed", pa.int64()),
        ("status", pa.string()),
        *((metric.column, pa.float64()) for metric in metrics),
        ("source_accuracy", pa.float64()),
        ("test_rows", pa.int64()),
        *((name, pa.string()) for name in ("label", "ordering_rule", "access", "error", "sweep")),
    ]
    rows = [trial_row(study, trial) for study in studies for trial in study.manifest.trials]
    return pa.Table.from_pylist(rows, pa.schema(columns))


def trial_row(study: Study, trial: Trial) -> dict[str, object]:
    status = study.status(trial)
    row = trial._asdict() | {"ordering": ">".join(trial.ordering), "status": status}
    row["sweep"] = study.manifest.name
    if status != "done":
        return row | {"error": study.cause(trial)}
    scorer, record = study.scorer, study.record(trial.stages[-1])
    rows = scorer.rows(trial.target, trial.sources, unseen(WHOLE, record))
    metrics = reported_metrics(study.manifest.metric)
    scores = {metric.column: scorer.score(record, rows, metric) for metric in metrics}
    scores["source_accuracy"] = scorer.source_score(record, trial.sources, ACCURACY)
    known = {name: round(score, 4) for name, score in scores.items() if not math.isnan(score)}
    return row | known | {"test_rows": len(rows)}
