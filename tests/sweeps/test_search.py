"""Searching settings, and the three rules that choose among them."""

import json
from collections import Counter

import numpy as np
import pytest

from dgsweep.analysis.report import Report
from dgsweep.analysis.selection import RULES
from dgsweep.datasets.splits import Split
from tests.analysis.made_up import cells
from tests.helpers import dgsweep, planned, run, study_of, sweep_file

RATES = {"epochs": 3, "lr": [0.0001, 0.03, 0.003]}
DATA = {"name": "demo", "reviews": 150}


def settings_of(plan, method):
    return [json.loads(t.settings) for t in plan.manifest.trials if t.method == method]


def test_lists_form_a_grid(tmp_path):
    plan = planned(tmp_path, methods=[{"name": "causal", "alpha": [1, 10], "beta": [1, 2, 3]}])
    found = [(s["alpha"], s["beta"]) for s in settings_of(plan, "causal")]
    assert found == [(alpha, beta) for alpha in (1, 10) for beta in (1, 2, 3)]


def test_random_search_gives_every_method_the_same_seeded_tries(tmp_path):
    methods = ["erm", "dann", {"name": "causal", "alpha": {"low": 2, "high": 3}, "beta": 5}]
    options = {"methods": methods, "train": {"epochs": 1}}
    plan = planned(tmp_path, search={"tries": 6}, **options)
    assert Counter(t.method for t in plan.manifest.trials) == {"erm": 6, "dann": 6, "causal": 6}
    erm, causal = settings_of(plan, "erm"), settings_of(plan, "causal")
    assert erm[0] == {"architecture.filters": 4, "train.epochs": 1}
    assert [s.get("train.lr") for s in erm] == [s.get("train.lr") for s in causal]
    assert all(2 <= s["alpha"] <= 3 and s["beta"] == 5 for s in causal)
    assert plan.stages.keys() < planned(tmp_path, search={"tries": 7}, **options).stages.keys()


@pytest.mark.parametrize(
    ("rule", "stages", "epochs"),
    [("source", 1, "none"), ("oracle", 1, "last"), ("leave-one-out", 4, "all")],
)
def test_a_rule_plans_only_what_it_needs(tmp_path, rule, stages, epochs):
    plan = planned(tmp_path, methods=["erm"], select=rule)
    assert [stage.recipe.epochs for stage in plan.stages.values()] == [epochs] * stages


def test_too_few_sources_are_refused(tmp_path):
    path = sweep_file(
        tmp_path,
        methods=["dann"],
        sources=["dvd", "books"],
        orderings="all",
        select="leave-one-out",
    )
    assert "dann needs 3 sources" in dgsweep("plan", path, status=2).stderr


def test_only_the_winner_is_repeated(tmp_path):
    rows = run(tmp_path, data=DATA, methods=["erm"], train=RATES, seeds=3, search={"seeds": 1})
    assert [row["seed"] for row in rows] == [0, 0, 0, 1, 2]
    winner = max(rows[:3], key=lambda row: row["source_accuracy"])
    assert [row["settings"] for row in rows[3:]] == [winner["settings"]] * 2
    assert len(list((tmp_path / "out/records").iterdir())) == 5


def test_a_failed_candidate_does_not_hold_up_the_winner(tmp_path):
    train = {"epochs": 2, "optimizer": "sgd", "lr": [1e30, 0.1]}
    rows = run(tmp_path, status=1, methods=["erm"], train=train, seeds=2, search={"seeds": 1})
    assert [row["status"] for row in rows] == ["failed", "done", "done"]


def test_each_rule_chooses_as_domainbed_defines_it(tmp_path):
    run(
        tmp_path,
        data=DATA,
        methods=["erm"],
        train=RATES,
        select=["source", "leave-one-out", "oracle"],
    )
    study = study_of(tmp_path / "out")
    trials, table = study.manifest.trials, study.store.read_manifest()[1]
    domain, label, split = (table[name].to_numpy() for name in ("domain", "label", "split"))

    def accuracy(key, number, output, splits=(Split.VALIDATION,)):
        record = study.record(key)
        wanted = ((domain == number) & np.isin(split, splits))[record.rows]
        return (record.probabilities[output].argmax(1) == label[record.rows])[wanted].mean()

    by_source = max(trials, key=lambda t: sum(accuracy(t.stages[0], n, "final") for n in range(3)))
    by_oracle = max(trials, key=lambda t: accuracy(t.stages[0], 3, "epoch-3"))
    held_out = {
        (t.settings, epoch): sum(
            accuracy(key, n, f"epoch-{epoch}", list(Split))
            for n, key in enumerate(t.left_out_stages)
        )
        for t in trials
        for epoch in (1, 2, 3)
    }
    assert RULES["source"].select(study, trials).settings == by_source.settings
    assert RULES["oracle"].select(study, trials).settings == by_oracle.settings
    choice = RULES["leave-one-out"].select(study, trials)
    assert (choice.settings, choice.epoch) == max(held_out, key=held_out.get)
    record = study.record(by_source.stages[0])
    assert RULES["oracle"].output(record) == "epoch-3"
    best = max(record.metadata["curve"], key=lambda point: point["validation_accuracy"])["epoch"]
    np.testing.assert_array_equal(
        record.probabilities["final"], record.probabilities[f"epoch-{best}"]
    )
    assert "oracle" in dgsweep("report", tmp_path / "out").stdout


def test_a_search_that_would_short_change_a_method_is_refused(tmp_path):
    options = {"search": {"tries": 4}, "train": {"lr": 0.1, "weight_decay": 0}}
    path = sweep_file(tmp_path, methods=["causal", "erm"], **options)
    assert "erm has 1 distinct setting to try" in dgsweep("plan", path, status=2).stderr


def test_a_sweep_with_no_rows_left_to_score_is_refused(tmp_path):
    path = sweep_file(tmp_path, methods=["moe-a"], select="oracle", split={"test": 0})
    assert "leaving none to score" in dgsweep("plan", path, status=2).stderr


def test_the_report_shows_what_was_chosen_and_ablations_their_real_weights(tmp_path):
    methods = [{"name": "causal", "without": "invariant", "alpha": [5, 7]}]
    rows = run(tmp_path, data=DATA, methods=methods, train=RATES)
    assert [json.loads(row["settings"])["alpha"] for row in rows] == [0, 0, 0]
    best = json.loads(max(rows, key=lambda row: row["source_accuracy"])["settings"])
    assert f"train.lr {best['train.lr']} " in dgsweep("report", tmp_path / "out").stdout


def test_the_report_shows_what_the_search_saw_and_compares_variants(tmp_path):
    variant = {"name": "erm", "label": "averaged", "train": {"averaging": "ema"}}
    options = {"targets": ["dvd", "kitchen"], "orderings": "all", "data": DATA, "train": RATES}
    rows = run(tmp_path, methods=[variant, "erm", "coral", "tfidf"], **options)
    report = Report(study_of(tmp_path / "out"))
    [table] = [table for table in report.tables if table.key == "search"]
    assert table.header[2:] == ["for dvd", "for kitchen", "mean"]
    seen = {
        (name, settings, target): cell.mean
        for name, settings, *scores in table.rows
        for target, cell in zip(options["targets"], scores, strict=False)
    }
    expected = {
        (row["label"], f"train.lr {json.loads(row['settings'])['train.lr']}", row["target"]): row[
            "source_accuracy"
        ]
        for row in rows
        if row["method"] != "tfidf"
    }
    assert seen == pytest.approx(expected, abs=1e-3)
    means = [row[-1].mean for row in table.rows if row[0] == "erm"]
    assert means == sorted(means, reverse=True)
    gaps = cells(report, "baselines-1-source")
    baselines = [gaps[name, "baseline"] for name in ("averaged", "coral", "erm")]
    assert baselines == ["erm", "erm", "tfidf"]


def test_the_search_table_marks_a_setting_that_failed(tmp_path):
    run(tmp_path, status=1, methods=["erm"], train={"epochs": 2, "lr": [1e30, 0.02]})
    [table] = [t for t in Report(study_of(tmp_path / "out")).tables if t.key == "search"]
    (_, sound, score, _), (_, failed, missing, _) = table.rows
    assert (sound, failed, str(missing)) == ("train.lr 0.02", "train.lr 1e+30", "1 failed")
    assert score.mean > 0
