import csv
import json
import shutil
import subprocess

import numpy as np
import pytest
from playwright.sync_api import sync_playwright

import dgsweep as package
from dgsweep.analysis import dynamics
from dgsweep.analysis.report import Report
from dgsweep.reports.figures import charts
from dgsweep.reports.wandb.runs import planned_runs
from tests.analysis.made_up import MadeUp
from tests.helpers import dgsweep, results, run, study_of
from tests.reports.conftest import AWKWARD


@pytest.fixture(scope="module")
def folder(awkward_store, tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    dgsweep("report", awkward_store, "--to", folder)
    return folder


def test_every_kind_of_figure_is_drawn(folder):
    kinds = {path.stem.split("-")[0] for path in (folder / "figures").glob("*.pdf")}
    assert kinds == {
        "methods",
        "domains",
        "time",
        "curves",
        "stages",
        "orderings",
        "attention",
        "features",
    }


@pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not on PATH")
def test_the_page_leads_with_the_answer_and_needs_nothing_else(folder, awkward_store):
    report = Report(study_of(str(awkward_store)))
    with sync_playwright() as playwright:
        quiet = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=quiet)
        for width in (1280, 360):
            page, requests = browser.new_page(viewport={"width": width, "height": 700}), []
            page.on("request", lambda request, seen=requests: seen.append(request.url))
            page.goto((folder / "report.html").as_uri())
            assert page.inner_text("h1") == report.answer.headline
            assert page.locator("h1").bounding_box()["y"] < 200
            assert page.evaluate("document.documentElement.scrollWidth") <= width
            assert (
                page.evaluate("[...document.images].map(i => i.naturalWidth > 0)").count(True) >= 8
            )
            assert all(url.startswith(("file:", "data:")) for url in requests)
            assert page.locator("script").count() == 0
            assert page.locator("#targets-1-source thead th").all_inner_texts()[2:4] == list(
                AWKWARD[:2]
            )
            shown = (
                page.locator("#targets-1-source tbody tr").first.locator("td").nth(1).inner_text()
            )
            assert shown.split() == str(report.summary[0].rows[0][2]).split()
            page.click("text=More tables")
            assert page.locator("details table").first.is_visible()
        browser.close()


@pytest.mark.skipif(
    not shutil.which("pdflatex") or not shutil.which("pdftotext"), reason="no pdflatex"
)
def test_the_latex_compiles_and_names_stay_text(folder):
    subprocess.run(
        ["pdflatex", "-halt-on-error", "report.tex"], cwd=folder, check=True, capture_output=True
    )
    text = subprocess.check_output(
        ["pdftotext", "-layout", "report.pdf", "-"], cwd=folder, text=True
    )
    assert all(name in text for name in AWKWARD)


def test_names_stay_text_in_csv_markdown_and_the_terminal(folder, awkward_store):
    rows = list(csv.DictReader((folder / "report.csv").read_text().splitlines()))
    assert "'=1+1" in {row["column"] for row in rows}
    assert not any(
        row[name].startswith(tuple("=+@")) for row in rows for name in ("row", "column", "text")
    )
    markdown = (folder / "report.md").read_text()
    assert r"\<script\>" in markdown
    assert r"a\_b \& 5%" in markdown
    assert all(name in dgsweep("report", awkward_store).stdout for name in AWKWARD)
    assert all(
        path.name.replace("-", "").replace(".", "").isalnum()
        for path in (folder / "winners").iterdir()
    )


def test_the_table_is_the_mean_of_the_results(folder, awkward_store):
    table = package.results(awkward_store)
    assert table.to_pylist() == results(awkward_store)
    wanted = {"target": "<script>", "architecture": "alstm", "method": "causal"}
    scores = [row["accuracy"] for row in table.to_pylist() if wanted.items() <= row.items()]
    rows = csv.DictReader((folder / "report.csv").read_text().splitlines())
    cell = next(
        r
        for r in rows
        if (r["table"], r["row"], r["column"]) == ("targets-1-source", "causal", "<script>")
    )
    expected = [np.mean(scores), np.std(scores, ddof=1), 2]
    assert [float(cell[name]) for name in ("mean", "spread", "count")] == pytest.approx(
        expected, abs=1e-3
    )


def test_the_csv_has_the_statistics_as_numbers(folder):
    rows = csv.DictReader((folder / "report.csv").read_text().splitlines())
    own = {
        r["column"]: r for r in rows if (r["table"], r["row"]) == ("baselines-1-source", "causal")
    }
    interval = own["95% interval"]
    assert float(interval["low"]) < float(own["gap"]["mean"]) < float(interval["high"])
    assert 0 <= float(own["p"]["mean"]) <= 1


def test_forgetting_is_the_fall_on_earlier_sources(awkward_store):
    study = study_of(str(awkward_store))
    selected = Report(study).selected
    arm, falls = selected.find("alstm", "ewc"), []
    for trial in (each.trial for each in arm.each_run() if each.trial.seed == 0):
        first = study.manifest.domains.index(trial.ordering[0])
        accuracies = []
        for record in map(study.record, trial.stages):
            right = record.probabilities["final"].argmax(1) == study.scorer.labels[record.rows]
            accuracies.append(100 * right[study.scorer.domains[record.rows] == first].mean())
        falls.append(accuracies[0] - accuracies[1])
    assert dynamics.forgetting(selected, arm)[0] == pytest.approx(np.mean(falls))


def test_a_winners_sweep_file_names_stages_that_the_store_has(tmp_path):
    methods = ["single", "erm", {"name": "ewc", "strength": [1, 1000]}]
    options = {
        "orderings": [{"sample": 2}, "curriculum"],
        "train": {"epochs": 2, "lr": [1e-4, 0.02]},
    }
    rows = run(tmp_path, methods=methods, **options)
    (tmp_path / "report/winners").mkdir(parents=True)
    (tmp_path / "report/winners/mine.yaml").write_text("data: demo")
    dgsweep("report", tmp_path / "out", "--to", tmp_path / "report", "--format", "csv")
    trials = 0
    for path in (tmp_path / "report/winners").glob("kitchen-*.yaml"):
        found = json.loads(dgsweep("plan", path, "--out", tmp_path / "out", "--json").stdout)
        assert (found["stages_to_train"], found["trials_waiting"]) == (0, 0)
        trials += found["trials"]
    assert trials == 3 + 1 + 3
    erm = max(
        (row for row in rows if row["method"] == "erm"), key=lambda row: row["source_accuracy"]
    )
    winner = (tmp_path / "report/winners/kitchen-cnn-erm.yaml").read_text()
    assert f"lr: {json.loads(erm['settings'])['train.lr']}" in winner
    assert (tmp_path / "report/winners/mine.yaml").exists()


def test_the_metric_drives_selection_and_tables(tmp_path):
    run(
        tmp_path,
        methods=["erm"],
        metric="macro-f1",
        data={"name": "demo", "reviews": 60, "classes": 3},
    )
    report = Report(study_of(str(tmp_path / "out")))
    assert report.summary[0].rows[0][2].mean == pytest.approx(
        results(tmp_path / "out")[0]["macro_f1"], abs=1e-3
    )
    assert (
        report.selected.study.record(report.manifest.trials[0].stages[0]).metadata["train"][
            "monitor"
        ]
        == "macro-f1"
    )


def test_a_comparison_keeps_to_rows_that_none_of_its_methods_read(tmp_path):
    run(tmp_path, methods=["erm", "moe-a"])
    report = Report(study_of(str(tmp_path / "out")))
    published = [
        each.content().summary["accuracy"]
        for each in planned_runs(report, "sweep", lambda *_: False, False)
    ]
    assert published == [row[2].mean for row in report.summary[0].rows]
    notes = " ".join(report.summary[0].notes)
    assert "on the target's validation and test rows" in notes
    assert "moe-a read 38 unlabelled training rows of kitchen" in notes


def test_an_empty_store_has_no_figures(tmp_path):
    store = MadeUp(tmp_path)
    store.add("kitchen", "ewc", None, ordering=["dvd"])
    assert charts(store.report()) == []
