"""One row per trial."""

import math

import pyarrow as pa

from dgsweep.analysis.scores import WHOLE, unseen
from dgsweep.analysis.study import Study
from dgsweep.store.manifest import Trial

_TEXTS = ("target", "ordering", "architecture", "method", "settings")
_SCHEMA = pa.schema(
    [
        *((name, pa.string()) for name in _TEXTS),
        ("seed", pa.int64()),
        ("status", pa.string()),
        *((name, pa.float64()) for name in ("accuracy", "macro_f1", "source_accuracy")),
        ("test_rows", pa.int64()),
        *((name, pa.string()) for name in ("label", "ordering_rule", "access", "error", "sweep")),
    ]
)


def results_table(*studies: Study) -> pa.Table:
    """Scores are percentages on the whole target, at the weights that the sources chose."""
    return pa.Table.from_pylist(
        [trial_row(study, trial) for study in studies for trial in study.manifest.trials], _SCHEMA
    )


def trial_row(study: Study, trial: Trial) -> dict[str, object]:
    status = study.status(trial)
    row = trial._asdict() | {"ordering": ">".join(trial.ordering), "status": status}
    row["sweep"] = study.manifest.name
    if status != "done":
        return row | {"error": study.cause(trial)}
    scorer, record = study.scorer, study.record(trial.stages[-1])
    rows = scorer.rows(trial.target, trial.sources, unseen(WHOLE, record))
    scores = {
        "accuracy": scorer.score(record, rows, "accuracy"),
        "macro_f1": scorer.score(record, rows, "macro-f1"),
        "source_accuracy": scorer.source_score(record, trial.sources, "accuracy"),
    }
    known = {name: round(score, 4) for name, score in scores.items() if not math.isnan(score)}
    return row | known | {"test_rows": len(rows)}
