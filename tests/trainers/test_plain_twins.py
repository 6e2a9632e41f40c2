"""The fast path against plain torch.nn, over whole chains, in float64."""

import numpy as np
import pytest
import torch

from dgsweep_trainers.architectures.word_level import attention, lstm
from dgsweep_trainers.sequential.settings import EWC, HAT, Combined, IMMMean, IMMMode, Init
from tests.reference import sequential as plain
from tests.reference.networks import NETWORKS
from tests.trainers.toys import SHAPES, TARGET, VECTORS, build, toy_job, train, train_chain

every_architecture = pytest.mark.parametrize("architecture", SHAPES)
CLOSE = {"atol": 1e-8, "rtol": 0}


def twin_of(job, weights):
    name = job.architecture.name
    return (
        NETWORKS[name](torch.tensor(VECTORS), job.classes, **SHAPES[name])
        .double()
        .copy_from(weights)
    )


def stage_of(job):
    learner, data = build(job), map(plain.Data.of, (job.train, job.validation))
    return plain.Stage(job.settings, *data, lambda epoch: learner.batches(0, epoch))


def assert_twins(network, job, outcome, masks=(None,)):
    states = [network.state_dict(), twin_of(job, outcome.weights).state_dict()]
    for name, value in (item for state in states for item in state.items()):
        if name.endswith("in_proj_bias"):
            # A key's bias changes no output. Its gradient is pure rounding, which Adam magnifies.
            value.chunk(3)[1].zero_()
    torch.testing.assert_close(*states, **CLOSE)
    predicted = torch.tensor(outcome.probabilities["final"])
    torch.testing.assert_close(
        plain.predict(network, plain.Data.of(TARGET), masks), predicted, **CLOSE
    )


def check_chain(architecture, method, order="abc", **options):
    stages = train_chain(architecture, method, order, **options)
    jobs = [job for job, _ in stages]
    network = twin_of(jobs[0], build(jobs[0]).export())
    plain.train_chain(network, method, [stage_of(job) for job in jobs])
    assert_twins(network, *stages[-1])
    return stages


@every_architecture
@pytest.mark.parametrize(
    "method",
    [Init(), EWC(strength=30), IMMMean(strength=0.1), IMMMode(strength=0.1)],
    ids=lambda method: method.name,
)
def test_a_chain_matches(architecture, method):
    check_chain(architecture, method)


@every_architecture
def test_pooled_training_with_three_classes_matches(architecture):
    job = toy_job(architecture, [Combined()], "abc", classes=3)
    network = twin_of(job, build(job).export())
    plain.train_stage(network, stage_of(job))
    assert_twins(network, job, train(job)[0])


@every_architecture
@pytest.mark.parametrize("clip", [None, 0.05])
def test_hat_matches(architecture, clip):
    method = HAT(sharpness=20)
    stages = train_chain(architecture, method, clip=clip)
    jobs = [job for job, _ in stages]
    network = twin_of(jobs[0], build(jobs[0]).export())
    firsts = [build(job).embedding.detach()[0].cpu() for job in jobs]
    gates = plain.train_hat_chain(network, method, [stage_of(job) for job in jobs], firsts)
    assert_twins(network, *stages[-1], gates)


@pytest.mark.parametrize("architecture", ["lstm", "alstm"])
def test_the_recurrence_that_a_gpu_uses_matches(architecture, monkeypatch):
    monkeypatch.setattr(lstm, "suits_library", lambda weight: False)
    check_chain(architecture, EWC(strength=30), "ab")
    test_hat_matches(architecture, clip=None)


@pytest.mark.parametrize("estimator", ["per-example", "per-batch"])
def test_a_transformer_batch_in_pieces_matches(monkeypatch, estimator):
    monkeypatch.setattr(attention, "_TOKENS_PER_PIECE", 16)
    monkeypatch.setattr(attention, "_LENGTH_STEP", 2)
    assert attention.piece_shapes(np.array([8, 8, 7, 5, 3, 1])) == [(2, 8), (2, 8), (2, 4)]
    check_chain("te", EWC(strength=30, fisher=estimator), "ab")


def test_the_twins_gated_lstm_gates_the_state_that_is_fed_back():
    network = NETWORKS["lstm"](torch.tensor(VECTORS), 2, hidden=4).double()
    x, gate = torch.randn(3, 5, 6).double(), torch.rand(4).double()
    hidden = cell = x.new_zeros(1, 3, 4)
    for token in x.split(1, dim=1):
        _, (hidden, cell) = network.lstm(token, (hidden * gate, cell))
    torch.testing.assert_close(network.states(x, {"features": gate})[:, -1], hidden[0])


@every_architecture
def test_the_twins_follow_the_device(architecture):
    network = NETWORKS[architecture](torch.tensor(VECTORS), 2, **SHAPES[architecture])
    data = plain.Data.of(TARGET)[:2].to("meta")
    assert all(v.is_meta for v in plain.fisher(network.double().to("meta"), data).values())


@pytest.mark.parametrize("option", [{"fisher": "per-batch"}, {"memory": "mean"}], ids=str)
def test_ewc_options_match(option):
    check_chain("cnn", EWC(strength=30, **option))


@pytest.mark.parametrize("optimizer", ["adamw", "sgd"])
def test_clipping_matches(optimizer):
    check_chain("lstm", EWC(strength=30), optimizer=optimizer, clip=0.05, lr=0.1)


def test_early_stopping_matches():
    stages = check_chain("cnn", EWC(strength=5), "ab", epochs=30, patience=2, lr=0.1)
    assert all(len(outcome.curve) == outcome.best_epoch + 2 < 30 for _, outcome in stages)
