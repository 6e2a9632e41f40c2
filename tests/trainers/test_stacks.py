"""A member of a stack trains as it would alone."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from dgsweep_trainers.job import Member
from dgsweep_trainers.sequential.settings import EWC, HAT, IMMMean, IMMMode, Init
from dgsweep_trainers.settings import TrainSettings
from dgsweep_trainers.training.loop import Loop
from dgsweep_trainers.validation import EarlyStopping
from tests.trainers.toys import SHAPES, TARGET, after, build, on_device, toy_job, train, train_chain


def assert_as_if_alone(job):
    together = train(job)
    for member, outcome in zip(job.members, together, strict=True):
        [alone] = train(replace(job, members=(member,)))
        assert (outcome.best_epoch, len(outcome.curve)) == (alone.best_epoch, len(alone.curve))
        np.testing.assert_allclose(
            outcome.probabilities["final"], alone.probabilities["final"], 1e-6
        )
    return together


def with_dropout(architecture):
    return {"dropout": 0.3} if "dropout" in SHAPES[architecture] else {}


@pytest.mark.parametrize("architecture", SHAPES)
def test_mixed_methods_parents_and_seeds_stop_and_clip_separately(architecture):
    [a], [c] = (train_chain(architecture, Init(), domain) for domain in "ac")
    members = [
        after(a, Init()),
        after(c, EWC(strength=1e3), seed=1),
        after(a, IMMMean(strength=0.5), seed=2),
        after(c, IMMMode()),
    ]
    options = {"epochs": 12, "patience": 2, "clip": 0.5, "shape": with_dropout(architecture)}
    job = toy_job(architecture, members, "b", lr=0.05, **options)
    # A dropout mask has the batch's padded length, so let every batch reach the same one.
    job = replace(job, train=replace(job.train, texts=job.train.texts.truncated(3)))
    outcomes = assert_as_if_alone(job)
    assert len({len(outcome.curve) for outcome in outcomes}) > 1


@pytest.mark.parametrize("architecture", SHAPES)
def test_hat_stacks(architecture):
    [a], [c] = (train_chain(architecture, HAT(), domain) for domain in "ac")
    members = [after(a, HAT()), after(c, HAT(sparsity=0.1, sharpness=50, mask="last"), seed=1)]
    assert_as_if_alone(toy_job(architecture, members, "b", epochs=6, patience=1))


@pytest.mark.parametrize("architecture", ["alstm", "te"])
def test_the_paths_of_a_gpu_and_of_long_texts_stack(architecture, monkeypatch):
    monkeypatch.setattr(
        "dgsweep_trainers.architectures.word_level.lstm.suits_library", lambda weight: False
    )
    monkeypatch.setattr("dgsweep_trainers.architectures.word_level.attention._TOKENS_PER_PIECE", 16)
    monkeypatch.setattr("dgsweep_trainers.architectures.word_level.attention._LENGTH_STEP", 1)
    assert_as_if_alone(toy_job(architecture, [Member(Init(), seed) for seed in range(3)]))


@pytest.mark.parametrize("architecture", SHAPES)
def test_a_diverged_member_fails_alone(architecture):
    [first] = train_chain(architecture, Init(), "a")
    members = [after(first, IMMMean(strength=1e300)), after(first, Init())]
    job = toy_job(architecture, members, "b", precision="float64", optimizer="sgd")
    diverged, sound = train(job)
    assert "diverged" in diverged.error
    [alone] = train(replace(job, members=job.members[1:]))
    np.testing.assert_allclose(sound.probabilities["final"], alone.probabilities["final"])


@pytest.mark.parametrize("architecture", SHAPES)
@pytest.mark.parametrize("method", [EWC(), IMMMean(), HAT()], ids=lambda method: method.name)
def test_every_tensor_follows_the_device(architecture, method, monkeypatch):
    """Meta tensors stand in for a GPU's: mixing them with the CPU's raises, as does reading one."""
    [first] = train_chain(architecture, method, "a")
    members = [after(first, method), after(first, method, seed=1)]
    job = toy_job(architecture, members, "b", shape=with_dropout(architecture), clip=1)
    # Results leave the device only through .cpu().
    monkeypatch.setattr(torch.Tensor, "cpu", lambda t: torch.zeros(t.shape, dtype=t.dtype))
    learner = build(on_device(job, "meta"))
    Loop(learner).train_epoch()
    assert all(tensor.is_meta for tensor in learner.stacked())
    with learner.only(1):
        learner.finish()
        assert learner.eval().evaluate(learner.outputs, TARGET.texts)["final"].shape == (1, 12, 2)
        assert not any(value.is_meta for value in learner.export().values())


def test_the_plateau_schedule_divides_the_rate_until_it_is_too_small():
    settings = TrainSettings(lr=0.002, schedule="plateau", patience=2)
    stopping, rates = EarlyStopping(), []
    while not stopping.stopped:
        rates.append(settings.lr * stopping.lr_factor)
        stopping.observe(1.0, {"loss": 1.0}, settings)
    assert rates == pytest.approx([0.002] * 3 + [0.002 / 3] * 2 + [0.002 / 9] * 2)
