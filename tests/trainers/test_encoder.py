from dataclasses import replace

import numpy as np
import pytest
import torch
import transformers

from dgsweep_trainers.architectures.encoder import packing
from dgsweep_trainers.architectures.encoder.network import Encoder
from dgsweep_trainers.catalog import METHODS
from dgsweep_trainers.examples import Texts
from dgsweep_trainers.job import Request
from dgsweep_trainers.sequential.fisher import fisher_information
from dgsweep_trainers.sequential.settings import EWC, IMMMean, IMMMode, Init
from dgsweep_trainers.training.checkpoint import Checkpoints
from dgsweep_trainers.training.loop import Loop
from dgsweep_trainers.training.stack import train_stack
from tests.trainers.toys import TARGET, build, on_device, same_weights, toy_job, train, train_chain


def encoder_job(model, method="erm", shape=None, **train):
    shape = {"model": model} | (shape or {})
    job = toy_job("encoder", [METHODS[method]()], "abc", shape=shape, **{"lr": 1e-3} | train)
    return replace(job, unlabelled=TARGET.texts, vectors=None)


def ragged_texts(lengths):
    lengths = np.array(lengths)
    tokens = np.random.default_rng(0).integers(5, 60, lengths.sum())
    return Texts(tokens, np.cumsum(lengths) - lengths, lengths)


def stock_features(model, texts, pooling="cls"):
    """One text at a time, so that there is no padding."""
    rows = (torch.tensor(texts[row : row + 1].padded()) for row in range(len(texts)))
    states = [model(input_ids=tokens)[0][0] for tokens in rows]
    return torch.stack([state[0] if pooling == "cls" else state.mean(0) for state in states])


@pytest.mark.parametrize("checkpointing", [False, True])
@pytest.mark.parametrize("pooling", ["cls", "mean"])
@pytest.mark.parametrize("kind", ["bert", "roberta", "distilbert", "electra", "t5"])
def test_features_and_gradients_are_the_stock_models(tiny_model, kind, pooling, checkpointing):
    # A rate this small drops nothing, but takes the path that dropout takes.
    shape = {"pooling": pooling, "dropout": 1e-12, "activation_checkpointing": checkpointing}
    backbone = build(on_device(encoder_job(tiny_model(kind), shape=shape), "cpu")).backbone.train()
    stock = transformers.AutoModelForTextEncoding.from_pretrained(tiny_model(kind)).double()
    texts = ragged_texts([9, 64, 1, 16, 10, 33, 8] * 3)
    ours, theirs = backbone(texts[None])[0], stock_features(stock, texts, pooling)
    # T5 normalises in float32 whatever its own precision.
    close = {"atol": 1e-4 if kind == "t5" else 1e-9, "rtol": 1e-5 if kind == "t5" else 0}
    torch.testing.assert_close(ours, theirs, **close)
    for features in (ours, theirs):
        features.sin().sum().backward()
    for name, parameter in backbone.model.named_parameters():
        torch.testing.assert_close(parameter.grad, stock.get_parameter(name).grad, **close)


@pytest.mark.parametrize("change", ["none", "wrap", "hook", "patch", "drop a layer"])
def test_changes_to_the_layers_of_a_packed_model_take_effect(tiny_model, change):
    backbone = build(on_device(encoder_job(tiny_model()), "cpu")).backbone.eval()
    layers, texts = backbone.model.encoder.layer, ragged_texts([9, 20, 4])
    attention, before = layers[0].attention.self, backbone(texts[None])[0]
    if change == "wrap":
        attention.value = torch.nn.Sequential(attention.value, torch.nn.ReLU()).eval()
    elif change == "hook":
        attention.value.register_forward_hook(lambda module, inputs, output: -output)
    elif change == "patch":
        attention.value.forward = lambda x: x
    elif change == "drop a layer":
        del layers[-1]
    assert backbone._packed.is_faithful() == (change == "none")
    after = backbone(texts[None])[0]
    assert torch.equal(after, before) == (change == "none")
    torch.testing.assert_close(after, stock_features(backbone.model, texts), atol=1e-9, rtol=0)


@pytest.mark.parametrize("method", ["erm", "fish", "moe", "causal", "dann"])
def test_built_in_methods_keep_the_packed_pass(tiny_model, method, monkeypatch):
    monkeypatch.delattr(Encoder, "_in_pieces")
    train(encoder_job(tiny_model(), method, epochs=2, head_epochs=1))


@pytest.mark.parametrize("kind", ["bert", "distilbert"])
def test_dropout_is_as_strong_as_the_stock_models(tiny_model, kind):
    backbone = build(on_device(encoder_job(tiny_model(kind)), "cpu")).backbone.train()
    stock = transformers.AutoModel.from_pretrained(tiny_model(kind)).double().train()
    copies = ragged_texts([12])[np.zeros(3000, dtype=int)]
    with torch.no_grad():
        ours, theirs = backbone(copies[None])[0], stock(torch.tensor(copies.padded()))[0][:, 0]
    assert ours.var(0).mean().item() == pytest.approx(theirs.var(0).mean().item(), rel=0.05)


def test_activation_checkpointing_changes_no_weight(tiny_model):
    jobs = (
        encoder_job(tiny_model(), shape={"activation_checkpointing": on}) for on in (False, True)
    )
    assert same_weights(*(train(job)[0].weights for job in jobs))


def with_room(job, room):
    return replace(job, runtime=replace(job.runtime, activation_bytes=room))


@pytest.mark.parametrize(
    ("kind", "method"),
    [("bert", "coral"), ("bert", "irm"), ("bert", "causal"), ("electra", "coral")],
)
def test_the_machines_memory_changes_no_weight(tiny_model, kind, method):
    job = encoder_job(tiny_model(kind), method, epochs=1, precision="float32")
    ample, *small = (train(with_room(job, room))[0].weights for room in (np.inf, 2e6, 0))
    assert all(same_weights(ample, weights) for weights in small)


def test_attention_in_pieces_has_the_masks_of_the_whole(tiny_model, monkeypatch):
    job = on_device(encoder_job(tiny_model(), epochs=1), "cpu")
    whole = train(job)[0].weights
    monkeypatch.setattr(packing, "PIECE_WEIGHTS", 1500)
    assert same_weights(whole, train(with_room(job, 0))[0].weights)


def test_recomputation_is_told_of_the_device_whose_dropout_it_must_replay(tiny_model, monkeypatch):
    """torch saves the generators of only those devices that its tensor arguments are on."""
    given = []

    def checkpoint(function, *arguments, **_):
        given.append(arguments)
        return function(*arguments)

    monkeypatch.setattr("dgsweep_trainers.architectures.encoder.network.checkpoint", checkpoint)
    job = encoder_job(tiny_model("electra"), shape={"activation_checkpointing": True})
    build(job).backbone.train()(ragged_texts([9, 4])[None])
    assert given[0][0].device.type == job.runtime.device.type


def kept_bytes(job, passes=1):
    """What autograd holds after so many passes, by its own account."""
    backbone, kept = build(job).backbone.train(), {}
    weights = {parameter.data_ptr() for parameter in backbone.parameters()}

    def note(tensor):
        if (storage := tensor.untyped_storage()).data_ptr() not in weights:
            kept[storage.data_ptr()] = storage
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        for _ in range(passes):
            backbone(ragged_texts([64] * 40)[None])
    return sum(storage.nbytes() for storage in kept.values())


@pytest.mark.parametrize("kind", ["bert", "electra"])
def test_a_step_keeps_no_more_than_its_room_and_all_if_that_fits(tiny_model, kind):
    job = on_device(encoder_job(tiny_model(kind), shape={"pooling": "mean"}), "cpu")
    everything = kept_bytes(job)
    assert kept_bytes(with_room(job, 4 * everything)) == everything
    assert kept_bytes(with_room(job, everything / 2)) < everything / 2
    assert kept_bytes(with_room(job, 4 * everything), passes=5) < 4 * everything


def test_the_encoders_fisher_is_per_example(tiny_model):
    job = encoder_job(tiny_model(), "init")
    learner, few = build(job).eval(), job.train[:5]
    found = fisher_information(learner, few)
    stock, expected = transformers.AutoModel.from_pretrained(tiny_model()).double(), 0
    for row in range(len(few)):
        logits = learner.head.cpu()(stock_features(stock, few.texts[row : row + 1]))
        loss = torch.nn.functional.cross_entropy(logits, torch.tensor(few.labels[[row]]))
        expected += torch.autograd.grad(loss, stock.embeddings.word_embeddings.weight)[0] ** 2 / 5
    torch.testing.assert_close(found["backbone.model.embeddings.word_embeddings.weight"], expected)


def test_sequential_methods_run_on_an_encoder(tiny_model):
    def final(method):
        options = {"shape": {"model": tiny_model()}, "lr": 1e-3, "epochs": 1}
        return train_chain("encoder", method, **options)[-1][1].weights

    init = final(Init())
    assert same_weights(init, final(EWC(strength=0)))
    assert not any(same_weights(init, final(method)) for method in (EWC(), IMMMean(), IMMMode()))


@pytest.mark.parametrize("precision", ["bfloat16", "float32"])
@pytest.mark.parametrize("kind", ["bert", "electra"])
def test_mixed_precision_stays_close(tiny_model, kind, precision):
    jobs = (
        encoder_job(tiny_model(kind), shape={"dropout": 0}, precision=p)
        for p in ("float64", precision)
    )
    exact, rounded = (train(job)[0].probabilities["final"] for job in jobs)
    assert 0 < np.abs(exact - rounded).max() < 0.03


def test_no_kernels_come_from_the_hub(tiny_model):
    assert not build(encoder_job(tiny_model())).backbone.model.use_kernels


def test_a_packed_encoder_follows_the_device(tiny_model):
    learner = build(on_device(encoder_job(tiny_model(), "causal"), "meta"))
    Loop(learner).train_epoch()
    assert all(parameter.is_meta for parameter in learner.parameters())


@pytest.mark.parametrize("method", ["groupdro", "eqrm", "dann", "fish", "moe-a", "combined"])
@pytest.mark.parametrize("cut_after", [3, 7])
def test_a_stage_resumes_at_its_step_with_the_same_result(tiny_model, method, cut_after):
    job, saved = encoder_job(tiny_model(), method), [None]
    requests = [Request(scored=TARGET.texts, weights=True, epochs="all")]
    checkpoints = Checkpoints(lambda: saved[-1], saved.append, seconds=0)
    [unbroken] = train_stack(job, requests, checkpoints=checkpoints)
    del saved[cut_after + 1 :]
    steps = []
    [resumed] = train_stack(job, requests, steps.append, checkpoints)
    assert len(steps) == (27 if method == "combined" else 9) - cut_after
    assert same_weights(resumed.weights, unbroken.weights)
    np.testing.assert_equal(resumed.probabilities, unbroken.probabilities)
    assert resumed.curve == unbroken.curve
