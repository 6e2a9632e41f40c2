"""The contract for training state, through the commands. tests/trainers/test_state.py has more."""

import shutil
from pathlib import Path

import pytest

import dgsweep as api
from dgsweep.store.store import Store
from dgsweep_trainers.checkpoint import Checkpoints
from tests.helpers import predictions, run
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
    assert all(record.about["diagnostics"]["resumed_at_step"] for record in records)


@pytest.mark.parametrize("method", METHODS)
def test_the_exported_model_is_the_trained_one(swept, method, tmp_path):
    # `export` keeps a model only if it predicts from its files as it did when trained.
    api.export(swept[0] / "out", tmp_path / "model", method=method)
    model = api.load(tmp_path / "model", trust_code=True)
    assert model.probabilities(["a superb kettle"]).sum() == pytest.approx(1)
    assert "validation rows" in Path(tmp_path, "model", "README.md").read_text()
