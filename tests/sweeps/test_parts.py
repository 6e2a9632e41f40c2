"""Several sweeps in one store and one report."""

import json

import pytest
import yaml

import dgsweep as api
from dgsweep.analysis.stored_sweep import StoredSweep
from dgsweep.datasets.corpus import Review
from dgsweep.launch.bundle import Bundle
from dgsweep.sweeps.parts import load_programme
from tests.helpers import TINY, dgsweep, results, run, sweep_file


@pytest.fixture
def whole(tmp_path):
    sweep_file(tmp_path, "first.yaml")
    second = TINY | {"name": "second", "methods": ["init", "single", "tfidf"]}
    third = TINY | {
        "name": "third",
        "methods": ["combined"],
        "data": {"name": "demo", "reviews": 40},
    }
    (tmp_path / "whole.yaml").write_text(yaml.safe_dump({"parts": ["first.yaml", second, third]}))
    return tmp_path / "whole.yaml"


def test_parts_share_stages_and_those_on_the_same_rows_are_compared(whole, tmp_path):
    out = tmp_path / "out"
    planned = json.loads(dgsweep("plan", whole, "--out", out, "--json").stdout)
    assert [part["stages"] for part in planned["parts"]] == [5, 6, 1]
    dgsweep("run", whole, "--out", out, "--in-process")
    assert len(list((out / "records").iterdir())) == planned["stages"] == 9
    assert [row["sweep"] for row in results(out)] == ["first"] * 2 + ["second"] * 5 + ["third"]
    assert dgsweep("status", out).stdout.count("0 pending") == 3

    merged, apart = StoredSweep.open(out).reports()
    assert [arm.label for arm in merged.selected.arms] == ["init", "ewc", "single", "tfidf"]
    assert (merged.title, apart.title) == ("first + second", "third")
    page = dgsweep("report", out, "--format", "html").stdout
    for text in (
        "first + second: Scores",
        "third: Scores",
        "single (picked on sources)",
        'id="part2-methods"',
    ):
        assert text in page
    assert "--part" in dgsweep("export", out, "--to", tmp_path / "m", status=2).output
    dgsweep("export", out, "--to", tmp_path / "m", "--part", "third")

    assert [row["sweep"] for row in run(tmp_path)] == ["sweep"] * 2


def test_one_label_with_two_meanings_keeps_parts_apart(whole, tmp_path):
    dgsweep("run", whole, "--out", tmp_path / "out", "--in-process", "--set=second.train.epochs=1")
    assert len(StoredSweep.open(tmp_path / "out").reports()) == 3


def test_own_models_merge_and_each_meets_the_control_of_its_own_size(tmp_path):
    def das(filters, adapt):
        return {
            "name": "das",
            "filters": filters,
            "steps": 1,
            "adapt": adapt,
            "label": f"{filters} {adapt}",
        }

    methods = [das(filters, adapt) for filters in (2, 3) for adapt in (True, False)]
    one_source = TINY | {"sources": ["dvd"], "orderings": "all"}
    parts = [
        one_source | {"name": "a", "methods": ["tfidf"]},
        one_source | {"name": "b", "methods": methods},
    ]
    api.run({"parts": parts}, tmp_path, in_process=True)
    [report] = StoredSweep.open(tmp_path).reports()
    pairs = {arm.label: report.selected.baseline(arm) for arm in report.selected.arms}
    assert {k: v.label for k, v in pairs.items() if v} == {"2 True": "2 False", "3 True": "3 False"}


def test_set_reaches_the_parts_that_have_what_it_names():
    changes = ["seeds=1", "sda.seeds=2", "architectures.encoder.model=x/y", "methods.llm.model=a/b"]
    sweeps = {s.document.name: s for s in load_programme("papers", changes).sweeps}
    assert [len(sweep.seeds) for sweep in sweeps.values()] == [2, 1, 1, 1, 1, 1]
    assert sweeps["causal-unseen"].architectures[0].settings["model"] == ("x/y",)
    assert [e.settings.get("model") for e in sweeps["causal-llm"].methods[2:]] == [("a/b",)] * 2
    assert "unknown entry" in dgsweep("plan", "papers", "--set=methods.nope.x=1", status=2).output
    [baselines] = load_programme("sda-baselines", ["methods.das.filters=7"]).sweeps
    assert [e.label for e in baselines.methods if "filters" in e.settings] == [
        "das",
        "das source-only",
    ]
    assert len(load_programme("papers", ["parts=[sda, causal]"]).sweeps) == 2


@pytest.mark.parametrize(
    ("changes", "suite", "targets"),
    [([], "amazon", 4), (["data=amazon-full"], "amazon-full", 3), (["data=demo"], "demo", 4)],
)
def test_causal_llm_downloads_the_full_suite_only_when_asked(changes, suite, targets):
    [sweep] = load_programme("causal-llm", changes).sweeps
    assert (sweep.suite.name, len(sweep.targets)) == (suite, targets)


def test_causal_llm_uses_the_full_suite_when_it_is_at_hand(tmp_path, monkeypatch):
    names = "books dvd electronics kitchen musical_instruments tools_hardware".split()  # noqa: SIM905
    (tmp_path / "unprocessed.tar.gz").touch()
    monkeypatch.setenv("DGSWEEP_DATA_MIRROR", str(tmp_path))
    monkeypatch.setenv("DGSWEEP_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(
        "dgsweep.datasets.suites.read_release", lambda _: [Review(n, "a", "") for n in names]
    )
    [sweep] = load_programme("causal-llm").sweeps
    assert {t: len(s) for t, s in sweep.targets.items()} == {"books": 3, names[4]: 4, names[5]: 4}


def test_a_launch_sends_the_same_parts(whole, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "only-for-an-endpoint")
    (packed := tmp_path / "packed").mkdir()
    Bundle(load_programme(whole, ["third.seeds=4"])).pack(packed)
    [sent] = packed.rglob("whole.yaml")
    assert [len(sweep.seeds) for sweep in load_programme(sent).sweeps] == [1, 1, 4]
    assert not any(
        b"only-for" in path.read_bytes() for path in packed.glob("*/*") if path.is_file()
    )
    asking = {
        "data": "demo",
        "methods": [{"name": "llm", "url": "http://127.0.0.1:1", "model": "m"}],
    }
    assert "OPENAI_API_KEY" in Bundle(load_programme(asking)).describe()
