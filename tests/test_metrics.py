"""Each metric agrees with scikit-learn, and a sweep's metric drives all that it reports."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from dgsweep.analysis.report import Report
from dgsweep.analysis.statistics import Scores, over_seeds_and_rows
from dgsweep.datasets.splits import Split
from dgsweep.reports.wandb.runs import planned_runs
from dgsweep_trainers.metrics import METRICS, Predictions
from tests.analysis.made_up import cells
from tests.helpers import dgsweep, run, study_of
from tests.own_data import HEADER, own_sweep, rows, save


def auc(truth, probabilities):
    areas = [metrics.roc_auc_score(truth == n, probabilities[:, n]) for n in np.unique(truth)]
    return np.mean(areas)


ORACLES = {
    "accuracy": lambda truth, found: metrics.accuracy_score(truth, found.argmax(1)),
    "macro-f1": lambda truth, found: metrics.f1_score(truth, found.argmax(1), average="macro"),
    "auc": auc,
}


@pytest.mark.parametrize("name", METRICS)
@given(st.integers(0, 2**32), st.integers(2, 40), st.integers(2, 5))
def test_a_metric_agrees_with_scikit_learn(name, seed, count, classes):
    draws = np.random.default_rng(seed)
    truth = np.append([0, 1], draws.integers(classes, size=count - 2))
    # Few distinct values, so that there are ties.
    weights = draws.integers(1, 4, size=(count, classes))
    found = weights / weights.sum(axis=1, keepdims=True)
    expected, ours = 100 * ORACLES[name](truth, found), (truth, Predictions.of(found))
    assert METRICS[name].score(*ours) == pytest.approx(expected, abs=1e-8)
    assert METRICS[name].row_values(*ours).mean() == pytest.approx(expected, abs=1e-8)


def test_the_interval_of_auc_covers_the_true_area():
    draws, covered, repeats = np.random.default_rng(0), 0, 300
    # Two normal distributions of unit variance, 1.2 apart: Φ(1.2 / √2).
    true_area = 80.19
    for _ in range(repeats):
        truth = (draws.random(300) < 0.3).astype(int)
        logits = 1.2 * truth + 0.8 * draws.normal(size=300) + 0.6 * draws.normal(size=(5, 300))
        found = np.stack([1 / (1 + np.exp(logits)), 1 / (1 + np.exp(-logits))], axis=-1)
        values = np.stack([METRICS["auc"].row_values(truth, Predictions.of(f)) for f in found])
        low, high = over_seeds_and_rows([Scores(values, np.arange(300))]).interval
        covered += low <= true_area <= high
    assert 0.92 <= covered / repeats <= 0.99


def test_auc_drives_selection_tables_statistics_and_wandb(tmp_path):
    rates = {"epochs": 3, "lr": [0.003, 0.01, 0.03]}
    table = run(tmp_path, metric="auc", methods=["erm", "tfidf"], seeds=2, train=rates)
    study = study_of(tmp_path / "out")
    domain, label, split = (study.rows[name].to_numpy() for name in ("domain", "label", "split"))

    def area(trial, wanted):
        record = study.record(trial.stages[-1])
        own = wanted[record.rows]
        return 100 * auc(label[record.rows][own], record.probabilities["final"][own])

    def on_sources(trial):
        return np.mean([area(trial, (domain == n) & (split == Split.VALIDATION)) for n in range(3)])

    trials = study.manifest.trials
    assert [row["auc"] for row in table] == pytest.approx(
        [area(trial, domain == 3) for trial in trials], abs=1e-4
    )
    pairs = list(zip(trials[0:6:2], trials[1:6:2], strict=True))
    for trial in trials[:6]:
        curve = study.record(trial.stages[-1]).metadata["curve"]
        assert on_sources(trial) == pytest.approx(max(point["validation_auc"] for point in curve))
    best = max(pairs, key=lambda pair: sum(map(on_sources, pair)))
    expected, report = np.mean([area(trial, domain == 3) for trial in best]), Report(study)
    assert cells(report, "targets-1-source")["erm", "kitchen"].mean == pytest.approx(expected)
    assert cells(report, "details-1-source")["erm", "AUC"].mean == pytest.approx(expected)
    gap = cells(report, "baselines-1-source")["erm", "gap"].exact["mean"]
    assert gap == pytest.approx(expected - area(trials[-1], domain == 3))
    sent = next(planned_runs(report, "sweep", lambda *_: False, final=False)).content()
    assert sent.summary["auc"] == pytest.approx(expected)


def test_auc_is_refused_for_a_target_of_one_class(tmp_path):
    table = [row for row in rows() if row[1] != "toys" or row[3] == "good"]
    save(tmp_path / "reviews.csv", [HEADER, *table])
    said = dgsweep("plan", own_sweep(tmp_path, metric="auc", methods="tfidf"), status=2).stderr
    assert "toys has too few classes for auc" in said
