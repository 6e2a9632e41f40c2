import numpy as np
import pytest

from dgsweep.analysis.report import Report
from tests.helpers import run, study_of


def test_an_ensemble_scores_the_mean_of_its_members_probabilities(tmp_path):
    grid = {"methods": ["init", "tfidf"], "orderings": {"sample": 2}, "seeds": 3}
    run(tmp_path, **grid, ensembles=["orderings", "seeds"])
    study = study_of(tmp_path / "out")
    rows = np.flatnonzero(study.scorer.domains == 3)
    records = [study.record(t.stages[-1]) for t in study.manifest.trials if t.method == "init"]
    each = [record.probabilities["final"][np.isin(record.rows, rows)] for record in records]
    by_ordering_and_seed = np.reshape(each, (2, 3, len(rows), 2))

    [table] = [table for table in Report(study).tables if table.key == "ensembles"]
    assert [(row[0], row[2]) for row in table.rows] == [("init", "seeds"), ("init", "orderings")]
    for row, axis in zip(table.rows, (1, 0), strict=True):
        right = by_ordering_and_seed.mean(axis).argmax(-1) == study.scorer.labels[rows]
        assert row[3].mean == pytest.approx(100 * right.mean())
