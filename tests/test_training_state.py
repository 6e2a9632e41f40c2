"""The contract for training state, through the commands. tests/trainers/test_state.py has more."""

import shutil
from pathlib import Path

import pytest

import dgsweep as api
from dgsweep.store.store import Store
from dgsweep_trainers.training.checkpoint import Checkpoints
from tests.helpers import dgsweep, predictions, run, sweep_file
from tests.trainers import stateful

METHODS = ["layered", "counting", "thawing", "taught", "after-init", "ewc"]


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    folder = tmp_path_factory.mktemp("state")
    sweep = {
        "plugins": [str(shutil.copy(stateful.__file__, folder))],
        "architectures": ["normed"],
        "methods": METHODS,
        "orderings": [["books", "dvd"]],
        "sources": ["books", "dvd"],
        "train": {"epochs": 3, "lr": 0.02, "batch_size": 20},
    }
    assert {row["status"] for row in run(folder, **sweep)} == {"done"}
    return folder, sweep


def test_a_run_that_is_interrupted_in_every_stage_ends_with_the_same_predictions(
    swept, monkeypatch
):
    folder, sweep = swept
    save = Checkpoints.save_if_due

    def save_and_stop(self, loop, found):
        if (loop.epoch, loop.step_in_epoch) == (2, 1):
            self.seconds = 0
            save(self, loop, found)
            raise KeyboardInterrupt

    monkeypatch.setattr(Checkpoints, "save_if_due", save_and_stop)
    expected = predictions(folder / "out")
    for _ in expected:
        with pytest.raises(KeyboardInterrupt):
            api.run(str(folder / "sweep.yaml"), folder / "cut", in_process=True)
    run(folder, "cut", **sweep)
    assert predictions(folder / "cut") == expected
    records = map(Store(folder / "cut").read_record, expected)
    assert all(record.metadata["diagnostics"]["resumed_at_step"] for record in records)


@pytest.mark.parametrize("method", METHODS)
def test_the_exported_model_is_the_trained_one(swept, method, tmp_path):
    # `export` keeps a model only if it predicts from its files as it did when trained.
    api.export(swept[0] / "out", tmp_path / "model", method=method)
    model = api.load(tmp_path / "model", trust_code=True)
    assert model.probabilities(["a superb kettle"]).sum() == pytest.approx(1)
    assert "validation rows" in Path(tmp_path, "model", "README.md").read_text()


ADAPTED = """
from torch import nn
from torch.nn.utils.parametrize import register_parametrization

from dgsweep_trainers.plugin import Learner, MethodSettings


class LowRank(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.down, self.up = nn.Linear(width, 2), nn.Linear(2, width)

    def forward(self, weight):
        return weight + self.up.weight @ self.down.weight


class Adapted(Learner):
    def __init__(self, job):
        super().__init__(job)
        layer = self.backbone.model.encoder.layer[0].attention.self.value
        layer.requires_grad_(False)
        register_parametrization(layer, "weight", LowRank(self.backbone.width))
        if job.members[0].parent:
            self.head = nn.Sequential(nn.LayerNorm(self.backbone.width), self.head)


class Settings(MethodSettings):
    name = "adapted"
    course = "sequential"
    implementation = Adapted
"""


def test_layers_that_a_method_adds_to_an_encoder_are_exported(tiny_model, tmp_path):
    (tmp_path / "adapted.py").write_text(ADAPTED)
    sweep = {"plugins": [str(tmp_path / "adapted.py")], "methods": ["adapted"]}
    encoder = {"name": "encoder", "model": tiny_model()}
    run(tmp_path, architectures=[encoder], train={"epochs": 1, "max_tokens": 16}, **sweep)
    api.export(tmp_path / "out", tmp_path / "model")
    model = api.load(tmp_path / "model", trust_code=True)
    assert model.probabilities(["a superb kettle"]).sum() == pytest.approx(1)


PEEKING = """
from dgsweep_trainers.plugin import Learner, MethodSettings


class Later(MethodSettings):
    name = "later"
    course = "sequential"
    implementation = Learner
    access = {!r}


class Settings(MethodSettings):
    name = "peeking"
    course = "sequential"
    implementation = Learner

    def at_stage(self, position):
        return Later() if position == 2 else self
"""


@pytest.mark.parametrize("method", ["later", "peeking"])
@pytest.mark.parametrize("access", ["labelled", "unlabeled"])
def test_a_method_that_asks_for_the_targets_labels_is_refused(method, access, tmp_path):
    (tmp_path / "p.py").write_text(PEEKING.format(access))
    sweep = sweep_file(tmp_path, plugins=[str(tmp_path / "p.py")], methods=[method])
    said = dgsweep("plan", sweep, "--out", tmp_path / "out", status=2).output
    assert "no method is given the target's labels" in said


def test_a_method_is_marked_as_reading_the_target_if_any_of_its_stages_does(tmp_path):
    (tmp_path / "p.py").write_text(PEEKING.format("unlabelled"))
    [row] = run(tmp_path, plugins=[str(tmp_path / "p.py")], methods=["peeking"])
    assert row["access"] == "unlabelled"
    assert "peeking read" in api.report(tmp_path / "out")


def test_a_domain_without_a_word_is_named_as_such(tmp_path):
    rows = [f"{mark * n},{n % 2},{name}" for name, mark in ("a!", "b?") for n in range(1, 41)]
    (tmp_path / "d.csv").write_text("\n".join(["text,label,domain", *rows]))
    data = {"path": str(tmp_path / "d.csv"), "text": "text", "label": "label", "domain": "domain"}
    sweep = sweep_file(tmp_path, data=data, targets=["b"], orderings="all")
    said = dgsweep("run", sweep, "--out", tmp_path / "out", "--in-process", status=2).output
    assert "no text of a has a word" in said


READS_ROWS = """
import numpy as np
import torch

from dgsweep_trainers.plugin import Learner, MethodSettings


class Reading(Learner):
    def __init__(self, job):
        super().__init__(job)
        {}

    def before_training(self):
        self.longest = float(self.job.train.texts.lengths.max())

    def forward(self, inputs):
        return super().forward(inputs) * self.{}


class Settings(MethodSettings):
    name = "reading"
    course = "sequential"
    implementation = Reading
"""
COUNTS = "torch.tensor(np.bincount(job.train.labels, minlength=job.classes)).log1p().float()"


def export_reading(folder, statement, factor):
    (folder / "p.py").write_text(READS_ROWS.format(statement, factor))
    run(folder, plugins=[str(folder / "p.py")], methods=["reading"], train={"epochs": 1})
    api.export(folder / "out", folder / "model")


@pytest.mark.parametrize("persistent", [True, False])
def test_a_buffer_that_init_computes_from_the_rows_is_exported(persistent, tmp_path):
    export_reading(tmp_path, f"self.register_buffer('counts', {COUNTS}, {persistent})", "counts")
    model = api.load(tmp_path / "model", trust_code=True)
    assert model.probabilities(["a superb kettle"]).sum() == pytest.approx(1)


@pytest.mark.parametrize(
    ("statement", "factor", "message"),
    [
        ("self.share = 1 / len(job.train)", "share", "ZeroDivisionError.*`job.train` is empty"),
        ("pass", "longest", "longest.*`before_training` is not called"),
        (f"self.counts = {COUNTS}", "counts", "in parameters or buffers"),
        (f"self.even = {COUNTS} / {COUNTS}", "even", "not numbers.*`job.train` is empty"),
    ],
)
def test_a_plug_in_that_needs_its_rows_to_predict_is_refused(statement, factor, message, tmp_path):
    with pytest.raises(api.DgsweepError, match=message):
        export_reading(tmp_path, statement, factor)
    assert not (tmp_path / "model").exists()
