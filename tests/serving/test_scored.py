"""`export` trains the model, vectors and code that the sweep scored, or refuses."""

import json
import shutil

import numpy as np
import pytest
import transformers

from dgsweep_trainers.generalization.settings import ERM
from tests.helpers import dgsweep
from tests.own_data import HEADER, own_sweep, rows, save
from tests.test_plugin_imports import PLUGIN


def swept(folder, **values):
    sweep = own_sweep(folder, **{"methods": ["erm"], "train": {"epochs": 1}} | values)
    dgsweep("run", sweep, "--out", folder / "out", "--in-process")


def export(folder, *overrides, status=0):
    shutil.rmtree(folder / "model", ignore_errors=True)
    options = (f"--set={each}" for each in overrides)
    said = dgsweep("export", folder / "out", "--to", folder / "model", *options, status=status)
    assert (folder / "model").exists() == (status == 0)
    return said.stderr


def write_vectors(path, seed):
    draws = np.random.default_rng(seed)
    words = sorted({word for row in rows() for word in row[2].split() if word.isalnum()})
    path.write_text("".join(f"{word} {draws.random()} {draws.random()}\n" for word in words))


def change_weights(folder):
    model = transformers.AutoModel.from_pretrained(folder)
    model.embeddings.LayerNorm.bias.data += 1
    model.save_pretrained(folder / "new")
    shutil.move(folder / "new" / "model.safetensors", folder / "model.safetensors")


def test_an_encoder_may_move_but_not_change(tmp_path, tiny_model):
    folder = shutil.copytree(tiny_model(), tmp_path / "encoder")
    swept(tmp_path, architectures=[{"name": "encoder", "model": "encoder"}])
    moved = shutil.copytree(folder, tmp_path / "moved")
    change_weights(folder)
    assert f"the encoder {folder}" in export(tmp_path, status=2)
    assert "other settings" not in export(tmp_path, f"architectures.encoder.model={moved}")


def test_a_hub_model_is_exported_at_the_commit_that_was_scored(tmp_path, tiny_model, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    repository = tmp_path / "models--some--model"
    (repository / "refs").mkdir(parents=True)
    for commit, kind in {"a" * 40: "bert", "b" * 40: "distilbert"}.items():
        shutil.copytree(tiny_model(kind), repository / "snapshots" / commit)
    (repository / "refs" / "main").write_text("a" * 40)
    swept(tmp_path, architectures=[{"name": "encoder", "model": "some/model"}])
    (repository / "refs" / "main").write_text("b" * 40)
    export(tmp_path)
    assert json.loads((tmp_path / "model" / "config.json").read_text())["model_type"] == "bert"


@pytest.mark.parametrize("has_more_data", [False, True])
def test_other_vectors_are_refused_whether_or_not_the_data_has_grown(has_more_data, tmp_path):
    write_vectors(tmp_path / "vectors.txt", seed=0)
    swept(tmp_path, vectors="vectors.txt")
    if has_more_data:
        save(tmp_path / "reviews.csv", [HEADER, *rows(each=70)])
    assert ("The data is not what the sweep read" in export(tmp_path)) == has_more_data
    assert "the word vectors random-2" in export(tmp_path, "vectors=random-2", status=2)
    write_vectors(tmp_path / "vectors.txt", seed=1)
    assert "vectors.txt" in export(tmp_path, status=2)


def test_other_code_is_refused(tmp_path, monkeypatch):
    swept(tmp_path)
    assert "--method and --architecture" in export(tmp_path, "methods=[groupdro]", status=2)
    monkeypatch.setattr(ERM, "version", ERM.version + 1)
    assert "dgsweep's code for erm" in export(tmp_path, status=2)


def test_other_settings_take_effect_and_are_on_the_card(tmp_path):
    swept(tmp_path, methods=[{"name": "blse", "train": {"epochs": 1}}])
    arguments = ("--to", tmp_path / "model", "--for", "toys", "--set", "train.epochs=2")
    said = dgsweep("export", tmp_path / "out", *arguments).stderr
    assert json.loads((tmp_path / "model" / "dgsweep.json").read_text())["train"]["epochs"] == 2
    assert "epochs 2 (scored with 1)" in said
    assert "epochs 2 (scored with 1)" in (tmp_path / "model" / "README.md").read_text()


def test_a_setting_that_export_cannot_follow_is_refused(tmp_path):
    swept(tmp_path)
    for override in ("sources=[books]", "seeds=3", "search.tries=2", "train.ema_decay=0.5"):
        assert "would change nothing" in export(tmp_path, override, status=2)
    for override in ("train.lr=[0.1, 0.2]", "methods=[erm, combined]"):
        assert "one value" in export(tmp_path, override, status=2)


def test_files_that_the_model_does_not_use_may_be_gone(tmp_path):
    write_vectors(tmp_path / "vectors.txt", seed=0)
    (tmp_path / "plugin.py").write_text(PLUGIN.format(imports="", late="", factor=1))
    swept(tmp_path, methods=["tfidf"], vectors="vectors.txt", plugins=["plugin.py"])
    (tmp_path / "vectors.txt").unlink()
    (tmp_path / "plugin.py").unlink()
    export(tmp_path)


def test_an_empty_folder_is_filled_and_not_replaced(tmp_path):
    swept(tmp_path, methods=["tfidf"])
    (tmp_path / "model").mkdir(mode=0o700)
    before = (tmp_path / "model").stat()
    dgsweep("export", tmp_path / "out", "--to", tmp_path / "model")
    after = (tmp_path / "model").stat()
    assert (after.st_ino, after.st_mode) == (before.st_ino, before.st_mode)
    assert (tmp_path / "model" / "dgsweep.json").exists()
    assert not list((tmp_path / "model").glob(".*"))
