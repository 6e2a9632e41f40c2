import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dgsweep.errors import InputError
from dgsweep.planning.plan import make_plan
from dgsweep.store.store import Store
from dgsweep.sweeps.document import preset_names
from dgsweep.sweeps.pairings import pairings
from dgsweep.sweeps.parts import load_programme
from dgsweep.sweeps.sweep import load_sweep
from tests.helpers import dgsweep

CLEAN = "data: {name: demo, reviews: 40}\ntargets: [dvd]\nmethods: [{name: ewc, strength: 0.001}]\n"


def stage_keys(path, *overrides):
    sweep = load_sweep(str(path), overrides)
    return list(make_plan(sweep, sweep.inputs(), Store(path.parent / "out")).stages)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("data: demo\nmethdos: [ewc]", "sweep.yaml:2: methdos: unknown key 'methdos'; did you mean 'methods'"),
        ("data: demo\nmethods:\n- init\n- ewx", ":4: methods[1]: unknown method 'ewx'; did you mean 'ewc'"),
        ("data: demo\n\ntargets: [kitchn]", ":3: targets[0]: unknown domain 'kitchn'; did you mean 'kitchen'"),
        ("data: demo\nmethods:\n- name: ewc\n  strenght: 1", ":4: methods[0].strenght: unknown key 'strenght'; did you mean 'strength'"),
        ("data: demo\norderings: [[dvd, boks]]", "orderings[0][1]: unknown domain 'boks'; did you mean 'books'"),
        ("data: amazn", ":1: data: unknown suite 'amazn'; did you mean 'amazon'"),
        ("data: demo\ntrain:\n  lr: -1", ":3: train.lr: should be greater than 0, got -1"),
        ("data: demo\ntrain: {optimizer: adam}", "did you mean 'adamw'"),
        ("data: demo\nvectors: glove", "did you mean 'glove-840b'"),
        ("data: demo\nvectors: random-7\narchitectures: te", "5 heads must divide"),
        ("data: demo\nseeds: 0", ":2: seeds: expected a count"),
        ("data: demo\nseeds: 1\nSeeds: 2", ":3: seeds is given twice"),
        ("data: demo\nmethods: [init, init]", "init is listed twice"),
        ("data: demo\norderings: [dvd, books]", "a list of its own"),
        ("data: demo\ntargets: dvd\norderings: [[dvd, books]]", "no ordering suits the target 'dvd'"),
        ("data: demo\ntrain: {lr: {low: 1, high: 2}}", "needs random search"),
        ("data: {name: demo, domains: 12}", "`orderings: {sample: N}`"),
        ("data: {name: amazon, path: a.csv}", "data.path: the suite amazon takes no path; for your own"),
        ("data: [demo", "not valid YAML"),
        ("data: &loop [*loop]", "contains itself"),
        ("seeds: 1", "data: needs the name of a suite"),
        ("", "expected keys and values"),
    ],
)  # fmt: skip
def test_bad_input_is_located_and_nothing_is_written(tmp_path, text, expected):
    (tmp_path / "sweep.yaml").write_text(text)
    result = dgsweep("run", tmp_path / "sweep.yaml", "--out", tmp_path / "out", status=2)
    assert expected in result.stderr
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("override", "expected"),
    [
        ("train.epoch=3", "--set train.epoch: unknown key 'epoch'; did you mean 'epochs'"),
        ("trian.epochs=3", "--set trian: unknown key 'trian'; did you mean 'train'"),
        ("methods.ewx.strength=1", "did you mean 'ewc'"),
        ("vectors=~nobody-at-all/v.txt", "there is no file"),
        ("seeds=!!bool x", "not valid YAML"),
        ("seeds", "expected KEY=VALUE"),
    ],
)
def test_a_bad_override_is_named(override, expected):
    assert expected in dgsweep("plan", "demo", "--set", override, status=2).stderr


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.replace("\n", "\r\n\r\n").encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.upper().encode(),
        CLEAN.replace("0.001", "1e-3").replace("[dvd]", "' DVD '").encode(),
    ],
)
def test_files_as_people_save_them_plan_the_same(tmp_path, saved):
    (tmp_path / "clean.yaml").write_text(CLEAN)
    (tmp_path / "saved.yaml").write_bytes(saved)
    assert stage_keys(tmp_path / "saved.yaml") == stage_keys(tmp_path / "clean.yaml")


def test_overrides_reach_into_lists_by_name_or_position():
    overrides = ["methods.ewc.strength=[1, 2]", "architectures.0.filters=7", "train.lr=1e-4"]
    sweep = load_sweep("demo", overrides)
    assert sweep.methods[3].settings == {"strength": (1, 2)}
    assert sweep.architectures[0].settings == {"filters": (7,)}
    assert (sweep.train["lr"], sweep.train["epochs"]) == ((1e-4,), (8,))


def test_overrides_reach_default_lists_and_none_is_a_value(tmp_path):
    (tmp_path / "sweep.yaml").write_text("data: demo")
    overrides = ["methods.ewc.strength=010", "train.patience=none"]
    sweep = load_sweep(str(tmp_path / "sweep.yaml"), overrides)
    assert (sweep.methods[2].settings, sweep.train) == ({"strength": (10,)}, {"patience": (None,)})
    assert not load_sweep(str(tmp_path / "sweep.yaml")).methods[2].settings


def test_paths_start_from_the_file_or_for_overrides_from_here(tmp_path, monkeypatch):
    (tmp_path / "project").mkdir()
    (tmp_path / "project/sweep.yaml").write_text("data: demo\nvectors: Vectors.txt")
    monkeypatch.chdir(tmp_path)
    assert load_sweep("project/sweep.yaml").vectors == str(tmp_path / "project/Vectors.txt")
    assert load_sweep("project/sweep.yaml", ["vectors=v.txt"]).vectors == str(tmp_path / "v.txt")


@pytest.mark.parametrize("preset", preset_names())
def test_every_preset_is_sound(preset):
    sweeps = load_programme(preset).sweeps
    assert all(pair.candidates() for sweep in sweeps for pair in pairings(sweep))


_KEYS = "data targets sources orderings architectures methods seeds vectors train split search"
_KEYS += " select metric resources train.lr methods.0.name methods.ewc.strength data.domains"
_ATOMS = st.sampled_from(["null", "true", "0", "-1", "2", ".inf", "dvd", "ewc", "all", "''", "{}"])
_VALUES = st.recursive(
    _ATOMS,
    lambda inner: (
        st.lists(inner, max_size=2).map(lambda items: f"[{', '.join(items)}]")
        | st.tuples(st.sampled_from(["name", "sample", "low", "train"]), inner).map(
            lambda pair: f"{{{pair[0]}: {pair[1]}}}"
        )
    ),
)


@pytest.mark.parametrize("key", _KEYS.split())
@given(_VALUES)
def test_any_value_is_accepted_or_refused_without_a_crash(key, value):
    with contextlib.suppress(InputError):
        sweep = load_sweep("demo", [f"{key}={value}"])
        assert all(0 < len(pair.candidates()) <= pair.count for pair in pairings(sweep))
