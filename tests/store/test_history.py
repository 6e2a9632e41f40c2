"""What an earlier sweep found stays readable, without its data."""

import json
import re
import shlex
from pathlib import Path

import pytest
import yaml

from dgsweep.analysis.stored_sweep import StoredSweep
from dgsweep.store.store import Store
from tests.helpers import TINY, dgsweep, results, run
from tests.own_data import HEADER, rows, save
from tests.store.test_kept_stores import unpacked

QUICK = ("--in-process", "--set=methods=tfidf", "--set=seeds=1")


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def results_of(out, *sweeps):
    chosen = (f"--sweep={sweep}" for sweep in sweeps)
    return json.loads(dgsweep("results", out, "--format=json", *chosen).stdout)


def test_files_that_differ_after_a_dot_get_a_store_each():
    for year in (2023, 2024):
        dgsweep("run", save(Path(f"reviews.{year}.csv")), *QUICK)
    assert sorted(path.name for path in Path("runs").iterdir()) == ["reviews.2023", "reviews.2024"]


def test_a_sweep_that_takes_over_a_store_says_how_to_read_the_one_before():
    first = save(Path("2023/reviews.csv"), [HEADER, *rows(["books", "toys"])])
    dgsweep("run", first, *QUICK)
    found, report = results("runs/reviews"), dgsweep("report", "runs/reviews").stdout
    first.unlink()
    said = dgsweep("run", save(Path("2024/reviews.csv")), *QUICK).stderr
    command = shlex.split(re.search("this shows it: dgsweep (.*)", said)[1])
    assert dgsweep(*command).stdout == report
    assert results_of("runs/reviews", command[-1]) == found != results("runs/reviews")
    assert command[-1] in dgsweep("status", "runs/reviews").stdout
    both = [sweep.id for sweep in Store("runs/reviews").sweeps()]
    titles = [study.manifest.name for study in StoredSweep.open("runs/reviews", both).studies]
    assert titles == [f"reviews ({id})" for id in both]
    for name, problem in {"reviews": "several sweeps", "other": "no sweep"}.items():
        refusal = dgsweep("status", "runs/reviews", "--sweep", name, status=2).stderr
        assert problem in refusal and command[-1] in refusal


def test_a_sweep_that_plans_in_rounds_is_one_sweep(tmp_path):
    options = {
        "orderings": "anti-curriculum",
        "methods": [{"name": "ewc", "strength": [1, 10]}],
        "seeds": 2,
        "search": {"seeds": 1},
    }
    found = [run(tmp_path, **options) for _ in range(2)]
    assert "also holds" not in dgsweep("status", "out").stdout
    run(tmp_path, **options, vectors="random-5")
    [earlier] = re.findall(r"^  (\w{10}) ", dgsweep("status", "out").stdout, re.MULTILINE)
    assert results_of("out", earlier) == found[0] != results("out")


def test_an_earlier_sweep_can_be_exported(tmp_path):
    run(tmp_path, methods=["tfidf"])
    Path("other.yaml").write_text(yaml.safe_dump(TINY))
    dgsweep("run", "other.yaml", "--out", "out", "--in-process")
    dgsweep("export", "out", "--sweep", "sweep", "--to", "model")
    assert json.loads(Path("model/dgsweep.json").read_text())["method"]["name"] == "tfidf"


@pytest.mark.parametrize("name", ["plain", "parts"])
def test_the_sweep_of_a_released_store_outlasts_the_next(name, tmp_path):
    store = unpacked(name, tmp_path)
    found = results(store)
    Path("other.yaml").write_text(yaml.safe_dump(TINY | {"methods": ["tfidf"]}))
    said = dgsweep("run", "other.yaml", "--out", store, "--in-process").stderr
    assert results_of(store, *re.findall(r"--sweep (\w+)", said)) == found
