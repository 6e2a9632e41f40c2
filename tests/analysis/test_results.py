import csv
import io

import numpy as np
import pytest
from sklearn import metrics

from dgsweep.datasets.splits import Split
from dgsweep.datasets.suites import Demo
from tests.helpers import dgsweep, run, study_of


def test_scores_agree_with_scikit_learn(tmp_path):
    rows = run(tmp_path, data={"name": "demo", "reviews": 90, "classes": 3}, methods=["combined"])
    study = study_of(tmp_path / "out")
    data = {k: np.array(v) for k, v in study.store.read_manifest()[1].to_pydict().items()}
    record = study.record(study.manifest.trials[0].stages[-1])
    domain, truth, split = (data[name][record.rows] for name in ("domain", "label", "split"))
    guess, target = record.probabilities["final"].argmax(1), domain == 3
    parts = [(domain == source) & (split == Split.VALIDATION) for source in range(3)]
    expected = {
        "accuracy": metrics.accuracy_score(truth[target], guess[target]),
        "macro_f1": metrics.f1_score(truth[target], guess[target], average="macro"),
        "source_accuracy": np.mean([metrics.accuracy_score(truth[p], guess[p]) for p in parts]),
    }
    assert {name: rows[0][name] / 100 for name in expected} == pytest.approx(expected, abs=1e-6)
    assert rows[0]["test_rows"] == 90
    assert not (split[~target] == Split.TRAIN).any()


def test_target_rows_that_a_source_has_are_not_scored(tmp_path, monkeypatch):
    reviews = list(Demo(reviews=60).read())
    copies = [review._replace(domain="kitchen", body=review.body.upper()) for review in reviews[:7]]
    monkeypatch.setattr(Demo, "read", lambda _: reviews + copies)
    assert run(tmp_path)[0]["test_rows"] == 60
    line = next(
        s for s in dgsweep("data", tmp_path / "sweep.yaml").stdout.splitlines() if "kitchen" in s
    )
    assert line.split()[-1] == "7"


def test_csv_and_json_agree_and_users_text_stays_text(tmp_path):
    rows = run(tmp_path, methods=[{"name": "init", "label": "=1+1 | <b>[red]"}])
    [read] = csv.DictReader(io.StringIO(dgsweep("results", tmp_path / "out").stdout))
    assert float(read["accuracy"]) == rows[0]["accuracy"]
    assert read["label"] == "'=1+1 | <b>[red]"
    assert "=1+1 | <b>[red]" in dgsweep("report", tmp_path / "out").stdout
    markdown = dgsweep("report", tmp_path / "out", "--format", "markdown").stdout
    assert r"=1+1 \| \<b\>\[red\]" in markdown
    assert f"{rows[0]['accuracy']:.1f}" in markdown
    assert "synthetic" in markdown
