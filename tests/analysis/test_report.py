import itertools

import numpy as np
import pytest

from tests.analysis.made_up import AMAZON, MadeUp, cells

ORDER = ("books", "dvd", "electronics")


def noisy_store(folder, skills, seeds=3):
    store, rng = MadeUp(folder, rows=600), np.random.default_rng(0)
    for target in AMAZON:
        difficulty = rng.random(600)
        for (method, skill), seed in itertools.product(skills.items(), range(seeds)):
            sources = [name for name in AMAZON if name != target]
            ordering = () if method == "combined" else sources
            store.add(target, method, difficulty + rng.normal(0, 0.05, 600) < skill, seed, ordering)
    return store.report()


def verdicts(report):
    table = next(table for table in report.tables if table.key == "claims")
    return {row[0][:2]: row[2] for row in table.rows}


def test_a_real_lead_is_called_and_marked(tmp_path):
    report = noisy_store(tmp_path, {"combined": 0.85, "init": 0.7, "ewc": 0.78})
    assert report.answer.headline.startswith("Use combined")
    assert "selected on these targets" in report.answer.details[0]
    scores, gaps = cells(report, "targets-1-source"), cells(report, "baselines-1-source")
    assert [scores[name, "mean"].bold for name in ("combined", "init", "ewc")] == [
        True,
        False,
        False,
    ]
    assert [gaps["ewc", name] for name in ("baseline", "verdict", "P(better)")] == [
        "init",
        "better",
        "100%",
    ]
    assert gaps["init", "verdict"] == "worse"
    assert verdicts(report) == {"S1": "undecided", "S2": "contradicted"}


def test_a_claim_is_supported_only_when_all_of_it_was_tested(tmp_path):
    rivals = dict.fromkeys(("init", "imm-mean", "imm-mode", "hat"), 0.7)
    assert verdicts(noisy_store(tmp_path, rivals | {"ewc": 0.8}))["S1"] == "supported"


def test_methods_are_ranked_on_the_seeds_that_all_have(tmp_path):
    store = MadeUp(tmp_path)
    for seed, (pooled, chained) in enumerate([(70, 75), (95, None)]):
        store.add("kitchen", "combined", pooled, seed)
        store.add("kitchen", "init", chained, seed, ORDER)
    found = store.report().answer
    assert found.headline.startswith("init scores highest, but one seed")
    assert found.details[1].startswith("Lead over combined: +4.8")


def test_equal_methods_share_the_bold_and_decide_nothing(tmp_path):
    report = noisy_store(tmp_path, {"combined": 0.6, "init": 0.8, "ewc": 0.8})
    assert "within noise of 1 other method" in report.answer.headline
    scores = cells(report, "targets-1-source")
    assert [scores[name, "mean"].bold for name in ("combined", "init", "ewc")] == [
        False,
        True,
        True,
    ]
    assert verdicts(report)["S1"] == "undecided"


def test_one_seed_decides_nothing_however_large_the_gap(tmp_path):
    report = noisy_store(tmp_path, {"init": 0.55, "ewc": 0.95}, seeds=1)
    assert "one seed cannot show" in report.answer.headline
    assert not any(
        getattr(cell, "bold", False) for t in report.tables for row in t.rows for cell in row
    )
    assert cells(report, "baselines-1-source")["ewc", "95% interval"] == "unknown"
    assert set(verdicts(report).values()) == {"undecided"}


def test_gaps_and_single_class_runs_are_visible(tmp_path):
    store = MadeUp(tmp_path)
    for seed, (first, second) in enumerate([(80, 70), (90, None)]):
        store.add("kitchen", "init", first, seed, ORDER)
        store.add("kitchen", "init", second, seed, ORDER[::-1])
    store.store.write_failure(store.add("kitchen", "ewc", None, 0, ORDER), "diverged")
    store.add("kitchen", "ewc", None, 0, ORDER[::-1])
    key = store.add("kitchen", "combined", 50)
    record = store.store.read_record(key)
    record.probabilities["final"][:] = [1, 0]
    store.store.write_record(key, record)
    report = store.report()
    found = cells(report, "targets-1-source")
    # A seed with half of its orderings would bias the mean, so it waits.
    assert str(found["init", "kitchen"]) == "76.2 (1) 1 pending"
    assert str(found["ewc", "kitchen"]) == "1 failed, 1 pending"
    assert str(found["combined", "kitchen"]) == "50.0 (1) one class"
    assert report.answer.headline.startswith("No verdict yet: ewc cannot be ranked")
    assert report.answer.details[-1].startswith("Provisional: 3 trials")


def test_each_policy_picks_its_ordering(tmp_path):
    store = MadeUp(tmp_path, rows=990)
    # On the other sources books is hardest, then dvd; on the target, electronics and then books.
    for source, on_sources, on_target in zip(ORDER, (0.5, 0.7, 0.9), (70, 80, 60), strict=True):
        store.add("kitchen", "single", on_target, ordering=[source], sources_right=on_sources)
    scores = {"bde": 71, "bed": 72, "dbe": 73, "deb": 79, "ebd": 75, "edb": 76}
    for ordering in itertools.permutations(ORDER):
        name = "".join(source[0] for source in ordering)
        right = np.arange(990) < 10 * scores[name] - 10
        store.add(
            "kitchen", "ewc", right, ordering=ordering, sources_right=0.9 if name == "bed" else 0.8
        )
    found = cells(store.report(), "policies-1-source")
    assert {
        row: (cell.mean, found[row, "target access"])
        for (row, name), cell in found.items()
        if name == "ewc"
    } == {
        "mean over orderings": (pytest.approx(np.mean(list(scores.values()))), "none"),
        "picked on sources": (72, "none"),
        "anti-curriculum": (71, "none"),
        "curriculum": (76, "none"),
        "anti-curriculum, oracle": (75, "labels (oracle)"),
        "curriculum, oracle": (73, "labels (oracle)"),
        "best, oracle": (79, "labels (oracle)"),
    }


def test_the_worst_target_and_the_classes(tmp_path):
    store = MadeUp(tmp_path, rows=90)
    store.add("books", "combined", np.ones(90, dtype=bool))
    # 20 of the 50 positive rows are missed: precision 1 and recall 0.6.
    store.add("dvd", "combined", (np.arange(90) % 2 == 0) | (np.arange(90) >= 40))
    found = cells(store.report(), "details-1-source")
    assert (found["combined", "worst target"], found["combined", "worst score"].mean) == ("dvd", 80)
    assert found["combined", "F1 positive"].mean == pytest.approx((100 + 75) / 2)
    assert found["combined", "F1 negative"].mean == pytest.approx((100 + 250 / 3) / 2)


def test_a_store_without_records_has_a_report(tmp_path):
    store = MadeUp(tmp_path)
    for ordering in (ORDER, ORDER[::-1]):
        store.add("kitchen", "ewc", None, ordering=ordering)
    report = store.report()
    assert report.answer.headline.startswith("Too few trials")
    assert str(cells(report, "targets-1-source")["ewc", "kitchen"]) == "2 pending"
