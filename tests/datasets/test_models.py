import json
import os
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest
import sentencepiece
import torch
import transformers
from safetensors.torch import load_file

from dgsweep.datasets.corpus import Review
from dgsweep.datasets.demo import demo_reviews
from dgsweep.datasets.models import Model
from dgsweep.datasets.splits import Shares
from dgsweep_trainers.examples import Texts
from dgsweep_trainers.sequential.settings import Init
from tests.helpers import build_dataset, dgsweep, plan, run, sweep_file
from tests.real_models import REAL_MODELS
from tests.tiny_models import save_model
from tests.trainers.toys import build, on_device, toy_job

TRAIN = {"epochs": 1, "max_tokens": 32}


def refusal(folder, model, methods="erm", **train):
    architectures = [{"name": "encoder", "model": str(model)}]
    path = sweep_file(folder, architectures=architectures, methods=methods, train=TRAIN | train)
    message = dgsweep("run", path, "--out", folder / "out", status=2).stderr
    assert not (folder / "out").exists()
    return message


def test_a_model_without_its_tokenizer_is_refused(tmp_path):
    assert "no tokenizer files" in refusal(
        tmp_path, save_model(tmp_path / "m", "bert", tokenizer=False)
    )


def test_an_unknown_model_is_refused(tmp_path):
    assert "cannot get the model 'nobody/nothing'" in refusal(tmp_path, "nobody/nothing")
    assert "neither a folder nor a hub name" in refusal(tmp_path, "/no/such/folder")


def test_a_decoder_is_refused(tmp_path, tiny_model):
    assert "not a text encoder" in refusal(tmp_path, tiny_model("gpt2"))


def test_missing_weights_are_refused(tmp_path, tiny_model):
    folder = shutil.copytree(tiny_model(), tmp_path / "m")
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"num_hidden_layers": 3}))
    assert "has no weights for encoder.layer.2" in refusal(tmp_path, folder)


@pytest.mark.parametrize(("kind", "limit"), [("bert", 66), ("roberta", 64)])
def test_more_tokens_than_the_model_takes_are_refused(tmp_path, tiny_model, kind, limit):
    assert f"to {limit} tokens" in refusal(tmp_path, tiny_model(kind), max_tokens=limit + 1)


def test_hat_on_an_encoder_is_refused(tmp_path, tiny_model):
    assert "hat needs an architecture with gates" in refusal(tmp_path, tiny_model(), methods="hat")


def test_remote_code_does_not_run_unasked(tmp_path, tiny_model):
    folder = shutil.copytree(tiny_model(), tmp_path / "m")
    (folder / "custom.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    config = json.loads((folder / "config.json").read_text())
    config |= {
        "model_type": "custom",
        "auto_map": {"AutoConfig": "custom.C", "AutoModel": "custom.M"},
    }
    (folder / "config.json").write_text(json.dumps(config))
    assert "trust_remote_code: true" in refusal(tmp_path, folder)
    assert not (tmp_path / "ran").exists()


def test_a_folders_content_is_in_the_key_and_its_path_is_not(tmp_path, tiny_model):
    def options(model, **settings):
        architectures = [{"name": "encoder", "model": model, **settings}]
        return {"architectures": architectures, "methods": ["erm"], "train": TRAIN}

    run(tmp_path, **options(tiny_model()))
    folder = shutil.copytree(tiny_model(), tmp_path / "copy")
    assert plan(tmp_path, **options("copy", activation_checkpointing=True))["stages_done"] == 1
    model = transformers.AutoModel.from_pretrained(tiny_model())
    model.embeddings.LayerNorm.bias.data += 1
    model.save_pretrained(folder)
    assert plan(tmp_path, **options("copy"))["stages_done"] == 0


def test_a_hub_models_revision_is_in_its_identity(tmp_path, tiny_model, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    repository = tmp_path / "models--some--model"
    (repository / "refs").mkdir(parents=True)
    for commit in ("a" * 40, "b" * 40):
        shutil.copytree(tiny_model(), repository / "snapshots" / commit)
        (repository / "refs/main").write_text(commit)
        assert Model("some/model", None, False).identity == f"some/model@{commit}"
    assert Model("some/model", "a" * 40, False).identity.endswith("a" * 40)


def test_a_model_with_only_a_sentencepiece_file_trains(tmp_path):
    folder = save_model(tmp_path / "m", "deberta-v2", tokenizer=False)
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=(review.body for review in demo_reviews(2, 50, 2)),
        model_prefix=f"{folder}/spm",
        vocab_size=50,
        minloglevel=2,
    )
    (tmp_path / "m" / "spm.vocab").unlink()
    options = {"architectures": [{"name": "encoder", "model": folder}], "methods": ["erm"]}
    assert [row["status"] for row in run(tmp_path, **options, train=TRAIN)] == ["done"]


def test_a_cached_model_with_bin_weights_is_loaded_without_a_request(tmp_path, tiny_model):
    """transformers would ask the hub to convert it."""
    commit = "a" * 40
    folder = shutil.copytree(tiny_model(), tmp_path / "models--some--model" / "snapshots" / commit)
    torch.save(load_file(folder / "model.safetensors"), folder / "pytorch_model.bin")
    (folder / "model.safetensors").unlink()
    requests = []

    class Hub(BaseHTTPRequestHandler):
        def parse_request(self):
            super().parse_request()
            requests.append(self.path)
            self.send_error(404)

    code = (
        "from dgsweep_trainers.architectures import settings\n"
        "from dgsweep_trainers.architectures.encoder import pretrained\n"
        f"pretrained.load_model(settings.Encoder(model='some/model', revision='{commit}'))"
    )
    with HTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        hub = {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HUB_OFFLINE": "0"}
        environment = os.environ | hub | {"HF_HUB_CACHE": str(tmp_path)}
        subprocess.run([sys.executable, "-c", code], env=environment, check=True)
        server.shutdown()
    assert requests == []


@pytest.mark.parametrize("name", REAL_MODELS)
def test_real_models_give_the_stock_features(name):
    model = Model(name, None, False)
    if model.needs_network:
        pytest.skip(f"{name} is not in the Hugging Face cache; `make models` fetches it")
    texts = [f"{'A very good kettle. ' * n}It says [SEP] and <pad>." for n in range(8)]
    dataset = build_dataset([Review("x", "a", text) for text in texts], Shares())
    tokens = model.tokens(dataset, 32)["tokens"].chunk(0)
    offsets = tokens.offsets.to_numpy()
    job = toy_job("encoder", [Init()], shape={"model": name}, precision="float32")
    job = on_device(job, "cpu")
    tokenizer = transformers.AutoTokenizer.from_pretrained(name, split_special_tokens=True)
    batch = tokenizer(texts, padding=True, truncation=True, max_length=32, return_tensors="pt")
    with torch.no_grad():
        packed = Texts(tokens.values.to_numpy(), offsets[:-1], np.diff(offsets))
        ours = build(job).eval().backbone(packed[None])[0]
        stock = transformers.AutoModel.from_pretrained(name)(**batch)[0][:, 0]
    torch.testing.assert_close(ours, stock, atol=1e-4, rtol=0)
    assert model.facts.max_tokens == 512
