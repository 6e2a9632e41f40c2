"""What only a GPU runs. The trainers' other tests use one too, if there is one."""

import numpy as np
import pytest
import torch
import transformers

from dgsweep_trainers.architectures.encoder import packing
from dgsweep_trainers.architectures.word_level import graphs
from dgsweep_trainers.job import Member
from dgsweep_trainers.sequential.settings import EWC, HAT, Init
from tests.trainers.test_encoder import encoder_job, ragged_texts, stock_features
from tests.trainers.toys import SHAPES, build, toy_job, train, train_chain

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def error(found, expected):
    return ((found.cpu() - expected).norm() / expected.norm()).item()


@pytest.mark.parametrize("checkpointing", [False, True])
@pytest.mark.parametrize("pooling", ["cls", "mean"])
@pytest.mark.parametrize("lengths", [[9, 64, 1, 16, 10, 33, 8] * 3, [64, 64], [1, 2]], ids=len)
def test_flash_attention_gives_the_stock_models_features_and_gradients(
    tiny_model, lengths, pooling, checkpointing
):
    shape = {"pooling": pooling, "dropout": 0, "activation_checkpointing": checkpointing}
    job = encoder_job(tiny_model(), shape=shape, precision="bfloat16")
    if not packing.suits_flash(job.runtime, head_size=8):
        pytest.skip("this GPU has no FlashAttention")
    backbone, texts = build(job).backbone.train(), ragged_texts(lengths)
    stock = transformers.AutoModel.from_pretrained(tiny_model(), add_pooling_layer=False).double()
    ours, theirs = backbone(texts[None])[0], stock_features(stock, texts, pooling)
    assert error(ours, theirs) < 0.02
    for features in (ours, theirs):
        features.sin().sum().backward()
    for name, parameter in backbone.model.named_parameters():
        # A key's bias has no gradient but rounding.
        if not name.endswith("key.bias"):
            assert error(parameter.grad, stock.get_parameter(name).grad) < 0.1, name


def test_attention_dropout_is_as_strong_as_the_stock_models(tiny_model):
    shape = {"dropout": 0, "attention_dropout": 0.3}
    backbone = build(encoder_job(tiny_model(), shape=shape, precision="bfloat16")).backbone.train()
    rates = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.3}
    stock = transformers.AutoModel.from_pretrained(tiny_model(), **rates).train()
    copies = ragged_texts([12])[np.zeros(3000, dtype=int)]
    with torch.no_grad():
        ours, theirs = backbone(copies[None])[0], stock(torch.tensor(copies.padded()))[0][:, 0]
    assert ours.var(0).mean().item() == pytest.approx(theirs.var(0).mean().item(), rel=0.1)


def test_a_replayed_function_reads_new_inputs_and_keeps_old_outputs():
    calls = []
    double = graphs.CudaGraphed(lambda x: calls.append(x) or (2 * x,))
    inputs = [torch.randn(size, device="cuda") for size in [3] * 10 + [4] + [3] * 10 + [5] * 10]
    outputs = [double(x)[0] for x in inputs]
    assert all(torch.equal(y, 2 * x) for x, y in zip(inputs, outputs, strict=True))
    assert len(calls) < len(inputs) / 2


def test_replaying_the_recurrence_changes_no_prediction(monkeypatch):
    job = toy_job("alstm", [Member(Init(), seed) for seed in range(3)], epochs=8, patience=1)
    found = []
    for calls in (np.inf, 1):
        monkeypatch.setattr(graphs, "_CALLS_BEFORE_RECORDING", calls)
        found.append([outcome.probabilities["final"] for outcome in train(job)])
    np.testing.assert_allclose(*found, atol=1e-10)


@pytest.mark.parametrize("architecture", SHAPES)
@pytest.mark.parametrize("method", [EWC(strength=30), HAT(sharpness=20)], ids=lambda m: m.name)
def test_a_chain_in_bfloat16_stays_close(architecture, method):
    exact, rounded = (
        train_chain(architecture, method, "ab", precision=p, lr=0.005)[-1][1].probabilities["final"]
        for p in ("float64", "bfloat16")
    )
    assert 0 < np.abs(exact - rounded).max() < 0.05
