"""The fast path against plain torch.nn, over whole chains, in float64."""

import pytest
import torch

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


def batches_of(job):
    learner = build(job)
    return lambda epoch: learner.batches(0, epoch)


def assert_twins(network, job, outcome, masks=(None,)):
    states = [network.state_dict(), twin_of(job, outcome.weights).state_dict()]
    for name, value in (item for state in states for item in state.items()):
        if name.endswith("in_proj_bias"):
            # A key's bias changes no output. Its gradient is pure rounding, which Adam magnifies.
            value.chunk(3)[1].zero_()
    torch.testing.assert_close(*states, **CLOSE)
    tokens, lengths, _ = plain.tensors(TARGET)
    each = [network.probabilities(network(tokens.long(), lengths, gates)) for gates in masks]
    predicted = torch.tensor(outcome.probabilities["final"])
    torch.testing.assert_close(torch.stack(each).mean(0), predicted, **CLOSE)


def check_chain(architecture, method, order="abc", **options):
    stages = train_chain(architecture, method, order, **options)
    jobs = [job for job, _ in stages]
    network = twin_of(jobs[0], build(jobs[0]).export())
    plain.train_chain(network, method, jobs, batches_of)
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
    plain.train_stage(network, job, batches_of(job))
    assert_twins(network, job, train(job)[0])


@every_architecture
def test_hat_matches(architecture):
    method, masks, seen = HAT(sharpness=20), [], torch.zeros(len(VECTORS), dtype=torch.bool)
    stages = train_chain(architecture, method)
    network = twin_of(stages[0][0], build(stages[0][0]).export())
    for job, _ in stages:
        first = build(job).embedding.detach()[0].cpu()
        masks.append(
            plain.train_hat_stage(network, method, job, batches_of(job), first, masks, seen)
        )
        seen[job.train.texts.packed()] = True
    assert_twins(network, *stages[-1], [plain.split_gates(m, network.gate_sizes) for m in masks])


@pytest.mark.parametrize("option", [{"fisher": "per-batch"}, {"memory": "mean"}], ids=str)
def test_ewc_options_match(option):
    check_chain("cnn", EWC(strength=30, **option))


@pytest.mark.parametrize("optimizer", ["adamw", "sgd"])
def test_clipping_matches(optimizer):
    check_chain("lstm", EWC(strength=30), optimizer=optimizer, clip=0.05, lr=0.1)


def test_early_stopping_matches():
    stages = check_chain("cnn", EWC(strength=5), "ab", epochs=30, patience=2, lr=0.1)
    assert all(len(outcome.curve) == outcome.best_epoch + 2 < 30 for _, outcome in stages)
