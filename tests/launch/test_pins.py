"""The head trains what the plan showed, whatever the hub has come to hold."""

import shutil
from pathlib import Path

import pytest

from dgsweep.launch.cluster_file import read_cluster_file
from dgsweep.launch.lab import Lab
from dgsweep.launch.lifecycle import Launch
from dgsweep.planning.summary import summarise
from dgsweep.store.store import Store
from dgsweep.sweeps.parts import load_programme
from tests.helpers import dgsweep, sweep_file
from tests.launch.pretend import cluster_file
from tests.own_data import HEADER, own_sweep, rows, save

OLD, NEW = "a" * 40, "b" * 40


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """Makes a commit the latest of a repository in the cache, and gives its folder."""
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))

    def publish(repository, commit):
        (tmp_path / "hub" / repository / "refs").mkdir(parents=True, exist_ok=True)
        (tmp_path / "hub" / repository / "refs/main").write_text(commit)
        return tmp_path / "hub" / repository / "snapshots" / commit

    return publish


@pytest.fixture
def launched(monkeypatch):
    """Gives the plan that a launch shows, and the sweep file that the head gets."""
    monkeypatch.setattr(Lab, "check", lambda provider: provider._store_to)
    monkeypatch.setattr(Lab, "is_up", lambda _: False)

    def launch(sweep):
        provider = Lab(read_cluster_file(str(cluster_file("ssh.yaml"))))
        planned = Launch(provider, load_programme(str(sweep)), "out", None, False, print)
        planned.check()
        shutil.rmtree("packed", ignore_errors=True)
        Path("packed").mkdir()
        planned._bundle.pack(Path("packed"))
        return planned.describe(), str(Path("packed/job", planned._bundle.sweep_file))

    return launch


def test_a_relaunch_trains_nothing_that_is_done(hub, launched, tiny_model, tmp_path):
    def publish(commit):
        for name in ("one", "two"):
            shutil.copytree(tiny_model(), hub(f"models--some--{name}", commit), dirs_exist_ok=True)

    publish(OLD)
    encoder = {"name": "encoder", "model": ["some/one", "some/two"]}
    train = {"epochs": 1, "max_tokens": 8}
    sweep = sweep_file(tmp_path, architectures=[encoder], methods=["combined"], train=train)
    dgsweep("run", sweep, "--out", "out", "--in-process")
    here = {
        "the same": (lambda: None, "2"),
        "moved on": (lambda: publish(NEW), "2"),
        "empty": (lambda: shutil.rmtree("hub"), "at least 0"),
    }
    for change_cache, done in here.values():
        change_cache()
        plan, sent = launched(sweep)
        assert f"some/two at {OLD}" in plan and f", {done} done" in plan
        publish(OLD)
        publish(NEW)
        on_head = summarise(load_programme(sent), Store("out"))
        assert (on_head.stages, on_head.stages_to_train) == (2, 0)


def test_a_first_launch_pins_the_cached_language_model(hub, launched, tiny_model, tmp_path):
    folder = shutil.copytree(tiny_model(), hub("models--some--writer", OLD))
    (folder / "config.json").write_text('{"architectures": ["GPT2LMHeadModel"]}')
    methods = [{"name": "llm", "model": "some/writer"}]
    _, sent = launched(sweep_file(tmp_path, methods=methods))
    shutil.copytree(folder, hub("models--some--writer", NEW))
    [there] = load_programme(sent).sweeps
    method = there.methods[0].kind(model="some/writer")
    assert there.inputs().language_model(method)[0].revision == OLD


@pytest.mark.parametrize("path", ["hf://some/reviews", "hf://datasets/some/reviews@main/*.csv"])
def test_hub_data_is_read_at_the_commit_that_the_plan_read(hub, launched, tmp_path, path):
    save(hub("datasets--some--reviews", OLD) / "train.csv")
    plan, sent = launched(own_sweep(tmp_path, data={"path": path}))
    save(hub("datasets--some--reviews", NEW) / "train.csv", [HEADER, *rows(each=90)])
    assert "180 labelled rows" in plan
    assert "180 labelled rows" in load_programme(sent).sweeps[0].suite.describe()


def test_the_head_does_not_choose_anew_between_data_and_otherwise(launched, tmp_path, monkeypatch):
    sweep = sweep_file(tmp_path, data="amazon-full", otherwise={"data": "demo"})
    _, sent = launched(sweep)
    monkeypatch.setattr("dgsweep.datasets.downloads.Download.needs_network", False)
    assert load_programme(sent).sweeps[0].suite.name == "demo"
