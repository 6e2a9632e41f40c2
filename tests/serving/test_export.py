"""From a sweep to a model, and from the model to a labelled file."""

import csv
import io
import json
import shutil
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import transformers

import dgsweep as api
from dgsweep.serving import export
from tests.helpers import dgsweep
from tests.own_data import HEADER, own_sweep, rows, save
from tests.trainers.adaptation.jobs import SMALL

NEW_TEXTS = ["this is superb and lovely", "awful unheard-of thing", "okay [SEP] plain " * 40]
METHODS = ["tfidf", "erm", "ewc", "hat", "moe", "moe-a", "causal", "single"]


def swept(folder, **values):
    api.run(own_sweep(folder, **values), folder / "out", in_process=True)
    return folder / "out"


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sweep")
    unlabelled = [["0", "new", f"the new{n} was great", ""] for n in range(20)]
    save(folder / "reviews.csv", [HEADER, *rows(), *unlabelled])
    return swept(folder, methods=METHODS + [{"name": n} | own for n, own in SMALL.items()])


@pytest.fixture(scope="module")
def model(store):
    dgsweep("export", store, "--to", store.parent / "model", "--method", "tfidf")
    return store.parent / "model"


@pytest.fixture
def trained(monkeypatch):
    """What `export` trains, as it is before anything is saved."""
    found, train = [], export.train_on_all
    monkeypatch.setattr(export, "train_on_all", lambda *a: found.append(train(*a)) or found[-1])
    return found


def assert_as_trained(folder, trained):
    texts = trained.inputs.dataset.texts.take(trained.validation_rows).to_pylist()
    expected = trained.probabilities
    np.testing.assert_allclose(api.load(folder).probabilities(texts), expected, atol=1e-5)


@pytest.mark.parametrize("method", [*METHODS, *SMALL])
def test_the_exported_model_predicts_as_the_trained_one(method, store, trained, tmp_path):
    api.export(store, tmp_path / "m", method=method, target="new")
    assert_as_trained(shutil.move(tmp_path / "m", tmp_path / "moved"), trained[0])
    # All but the validation rows, of every labelled domain.
    assert trained[0].training_rows == (51 if trained[0].method.course == "each" else 153)
    assert trained[0].last.target == ("new" if trained[0].method.access != "none" else None)


@pytest.mark.parametrize("name", ["lstm", "alstm", "te"])
def test_a_model_trained_in_bfloat16_is_exported_exactly(name, trained, tmp_path):
    architecture = {"name": name, "train": {"precision": "bfloat16", "epochs": 1}}
    api.export(swept(tmp_path, architectures=[architecture], methods=["erm"]), tmp_path / "m")
    assert_as_trained(tmp_path / "m", trained[0])


@pytest.mark.parametrize("kind", ["bert", "roberta", "distilbert", "electra", "t5"])
def test_an_encoder_loads_in_a_stock_pipeline(kind, tiny_model, trained, tmp_path):
    encoder = {"name": "encoder", "model": tiny_model(kind), "train": {"epochs": 1}}
    api.export(swept(tmp_path, architectures=[encoder], methods=["erm"]), tmp_path / "m")
    assert_as_trained(tmp_path / "m", trained[0])
    assert ("import pipeline" in (tmp_path / "m" / "README.md").read_text()) == (kind != "t5")
    assert len({path.stat().st_mode for path in (tmp_path / "m").iterdir()}) == 1
    assert not [path for path in (tmp_path / "m").iterdir() if b"/tmp" in path.read_bytes()]
    # The tiny RoBERTa takes the tiny tokenizer's unknown token for padding.
    texts = NEW_TEXTS[:1] if kind == "roberta" else NEW_TEXTS
    if kind != "t5":
        stock = transformers.pipeline("text-classification", str(tmp_path / "m"), truncation=True)
        ours = api.load(tmp_path / "m")
        each = [{r["label"]: r["score"] for r in row} for row in stock(texts, top_k=None)]
        found = [[scores[label] for label in ours.labels] for scores in each]
        np.testing.assert_allclose(found, ours.probabilities(texts), atol=1e-4)


def test_the_best_method_and_settings_are_picked_by_the_held_out_domains(tmp_path):
    untrained = {"name": "erm", "train": {"lr": 1e-9}}
    searched = {"name": "combined", "train": {"lr": [1e-9, 0.03, 1e-8]}}
    api.export(swept(tmp_path, methods=[untrained, searched]), tmp_path / "m")
    metadata = json.loads((tmp_path / "m" / "dgsweep.json").read_text())
    assert (metadata["method"]["name"], metadata["train"]["lr"]) == ("combined", 0.03)


def test_a_word_that_the_data_lacks_keeps_its_pretrained_vector(tmp_path):
    draws = np.random.default_rng(0)
    words = sorted({word for row in rows() for word in row[2].split() if word.isalnum()})
    lines = (f"{word} {' '.join(map(str, draws.normal(size=6)))}\n" for word in [*words, "extra"])
    (tmp_path / "vectors.txt").write_text("".join(lines))
    api.export(swept(tmp_path, methods=["erm"], vectors="vectors.txt"), tmp_path / "m")
    known, unknown, other = api.load(tmp_path / "m").probabilities(["extra", "zzz", "qqq"]).tolist()
    assert known != unknown == other


def test_export_refuses_what_it_cannot_do_and_leaves_nothing(store, model, tmp_path):
    def refusal(*options, to=tmp_path / "m"):
        return dgsweep("export", store, "--to", to, *options, status=2).output

    assert "not an empty folder" in refusal(to=model)
    assert "did you mean 'tfidf'" in refusal("--method", "tf-idf")
    assert "--for DOMAIN" in refusal("--method", "moe-a")
    assert "unknown domain" in refusal("--for", "nowhere")
    assert "no file" in refusal("--set", "data.path=gone.csv")
    assert list(tmp_path.iterdir()) == []


def test_predict_keeps_the_columns_and_the_order(model, tmp_path, monkeypatch):
    monkeypatch.setattr("dgsweep.serving.labelling._ROWS_AT_ONCE", 50)
    table = [["-1", "Review", "prediction"], *([r[0], r[2], r[3]] for r in rows()[::-1])]
    table += [["007", "", "no text"], ["8", "=1+1 great", "formula"]]
    printed = dgsweep("predict", model, save(tmp_path / "a.csv", table, delimiter=";")).stdout
    header, *found = csv.reader(io.StringIO(printed))
    assert header[:5] == [*table[0], "new_prediction", "new_probability_bad"]
    assert [row[:3] for row in found[:-1]] == table[1:-1]
    assert found[-2][3:7] == [""] * 4
    assert found[-1][1] == "'=1+1 great"
    assert np.mean([row[2] == row[3] for row in found[:-2]]) > 0.95
    expected = api.load(model).probabilities(row[1] for row in table[1:-2])
    np.testing.assert_allclose(
        np.array([row[4:7] for row in found[:-2]], float), expected, atol=1e-6
    )


def test_predict_keeps_types_and_reads_plain_lines(model, tmp_path):
    table = pa.table({"n": pa.array([1, None], pa.int8()), "tags": [["a"], []], "x": NEW_TEXTS[:2]})
    pq.write_table(table, tmp_path / "a.parquet")
    dgsweep("predict", model, tmp_path / "a.parquet", "--to", tmp_path / "b.parquet")
    found = pq.read_table(tmp_path / "b.parquet")
    assert found.select(table.column_names) == pq.read_table(tmp_path / "a.parquet")
    assert found["prediction"].to_pylist() == ["good", "bad"]

    (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, table.to_pylist())))
    lines = dgsweep("predict", model, tmp_path / "a.jsonl").stdout.splitlines()
    assert list(map(json.loads, lines)) == found.to_pylist()

    for name, texts in {
        "a.txt": ["great, really superb", "Feedback", "poor, broken, awful", "@bob okay"],
        "b.txt": ["Great, I love it", "Awful, it broke", "Okay, plain"],
        "c.csv": ["1,great thing", "2,awful thing", "3,plain thing"],
    }.items():
        (tmp_path / name).write_text("\n".join(texts))
        printed = dgsweep("predict", model, tmp_path / name, "--verbatim").stdout
        assert [",".join(row[:-4]) for row in csv.reader(io.StringIO(printed))][1:] == texts
    assert api.load(model).predict([None, " ", float("nan"), "awful"]) == [None] * 3 + ["bad"]


def test_predict_refuses_bad_input_and_loses_no_file(model, tmp_path):
    path, kept = save(tmp_path / "a.csv"), tmp_path / "kept.csv"
    dgsweep("predict", model, path, "--to", kept)
    earlier = kept.read_text()
    mine = save(tmp_path / "mine.csv")
    assert "would overwrite" in dgsweep("predict", model, path, "--to", mine, status=2).output
    assert "would overwrite" in dgsweep("predict", model, path, "--to", path, status=2).output
    assert "not an exported model" in dgsweep("predict", tmp_path, path, status=2).output
    assert "The columns are" in dgsweep("predict", model, path, "--text", "x", status=2).output
    path.write_text(path.read_text() + "1,2,3,4,5\n")
    assert "5 cells" in dgsweep("predict", model, path, "--to", kept, status=2).output
    assert kept.read_text() == earlier
    damaged = shutil.copytree(model, tmp_path / "damaged")
    (damaged / "dgsweep.safetensors").write_bytes(b"cut")
    assert "is damaged" in dgsweep("predict", damaged, path, status=2).output


def test_predict_replaces_its_own_predictions_and_no_other_file(model, tmp_path):
    path, to = save(tmp_path / "a.csv"), tmp_path / "b.csv"
    for _ in range(2):
        dgsweep("predict", model, path, "--to", to)
    to.write_text(to.read_text().replace("\n", ",checked\n"))
    churn = save(tmp_path / "churn.csv", [["customer", "probability_of_churn"], ["ann", "0.2"]])
    for mine in (to, churn):
        before = mine.read_bytes()
        assert str(mine) in dgsweep("predict", model, path, "--to", mine, status=2).output
        assert mine.read_bytes() == before


@pytest.mark.parametrize(("suffix", "delimiter"), [(".csv", ","), (".tsv", "\t")])
def test_guarded_predictions_join_on_the_original_text(suffix, delimiter, model, tmp_path):
    texts = ["@bob it's great", "'@bob it's great", "=1+1", 'a "poor" one', "okay\r=1+1 é"]
    table = [["phone", "review"], *([f"+44 {n}", text] for n, text in enumerate(texts))]
    to = tmp_path / f"b{suffix}"
    said = dgsweep("predict", model, save(tmp_path / "a.csv", table, ending="\r\n"), "--to", to)
    with to.open(newline="") as file:
        found = list(csv.DictReader(file, delimiter=delimiter))
    originals = [[json.loads(row[f"{name}_json"]) for name in table[0]] for row in found]
    assert originals == table[1:]
    assert not [cell for row in found for cell in row.values() if cell.startswith(tuple("=+@"))]
    assert "apostrophe before 7 cells" in said.stderr
    assert "apostrophe" not in dgsweep("predict", model, save(tmp_path / "c.csv")).stderr


def test_predict_needs_no_ray(model, tmp_path):
    code = "import sys; sys.modules['ray'] = None; from dgsweep.cli import main; main()"
    command = [sys.executable, "-c", code, "predict", model, save(tmp_path / "a.csv")]
    assert subprocess.run(command, capture_output=True, check=True).stdout.count(b"\n") > 180
