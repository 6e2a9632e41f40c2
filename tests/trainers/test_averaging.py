"""Weight averaging, the head first, and replay."""

import gc
import weakref
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from dgsweep_trainers.catalog import METHODS
from dgsweep_trainers.job import Request
from dgsweep_trainers.sequential.settings import Init, Replay
from dgsweep_trainers.training.averaging import SWAD, valley
from dgsweep_trainers.training.checkpoint import Checkpoints
from dgsweep_trainers.training.head_first import train_head
from dgsweep_trainers.training.loop import Loop
from dgsweep_trainers.training.stack import train_stack
from tests.helpers import predictions, run
from tests.trainers.adaptation.jobs import SMALL
from tests.trainers.toys import TARGET, after, build, toy_job, train, train_chain


def test_the_valley_of_the_worked_example():
    assert valley([1, 0.5, 0.6, 0.7, 0.75, *[0.9] * 5]) == (1, 4, False)
    assert valley([1, 0.5, 0.6, 0.7, 0.75, *[0.9] * 6, 0.1]) == (1, 4, True)
    assert valley([3, 2, 1, 0.5]) is None


@given(st.lists(st.sampled_from([0.1, 0.5, 0.6, 0.9, 2.0]), min_size=1, max_size=16))
def test_swad_is_the_mean_of_every_step_in_the_valley(losses):
    steps, weight = np.random.default_rng(0).normal(size=(len(losses), 3)), torch.zeros(1).double()
    swad = SWAD([weight], steps.size, len(losses))
    loss = iter(losses).__next__
    for number, value in enumerate(steps.ravel(), start=1):
        weight.fill_(value)
        swad.after_step(number, loss)
    first, last, _ = valley(losses) or (len(losses) - 1, len(losses) - 1, False)
    assert swad.result()[0].item() == pytest.approx(steps[first : last + 1].mean())


def test_the_moving_average_is_of_the_plain_runs_weights():
    job, seen = toy_job("cnn", [Init()], epochs=1), []
    plain = Loop(build(job))
    plain.train_epoch(lambda: seen.append(plain.learner.head.weight.detach().clone()))
    shares = 0.8 ** torch.arange(len(seen) - 1, -1, -1.0).double()
    [outcome] = train(toy_job("cnn", [Init()], epochs=1, averaging="ema", ema_decay=0.8))
    expected = torch.tensordot(shares / shares.sum(), torch.stack(seen).cpu(), 1)
    torch.testing.assert_close(outcome.weights["head.weight"], expected)


@pytest.mark.parametrize("averaging", ["ema", "swad"])
def test_an_averaged_run_resumes_at_any_step(averaging):
    job, saved = toy_job("cnn", [Init()], epochs=4, averaging=averaging, head_epochs=1), []

    def scores(checkpoint):
        files = Checkpoints(lambda: checkpoint, saved.append, 0)
        [outcome] = train_stack(job, [Request(scored=TARGET.texts)], checkpoints=files)
        return outcome.probabilities["final"].tobytes()

    whole = scores(None)
    assert [scores(checkpoint) for checkpoint in saved[1:12:4]] == [whole] * 3


@pytest.mark.parametrize("name", ["erm", "dann", "hat"])
def test_the_head_trains_first_and_alone(name):
    job = toy_job("cnn", [METHODS[name]()], "ab" if name != "hat" else "a", head_epochs=2)
    learner = build(job)
    before = {key: value.detach().cpu().clone() for key, value in learner.named_parameters()}
    train_head(learner)
    for key, value in learner.named_parameters():
        assert torch.equal(value.cpu(), before[key]) == key.startswith("backbone."), key
        assert value.requires_grad


def test_every_method_takes_these_settings(tmp_path):
    names = [name for name, kind in METHODS.items() if kind.takes_steps]
    methods = [{"name": name} | SMALL.get(name, {}) for name in names]
    train = {"epochs": 1, "batch_size": 20, "head_epochs": 1, "averaging": ["ema", "swad"]}
    found = run(tmp_path, methods=methods, train=train)
    assert {row["method"] for row in found if row["status"] == "done"} == set(names)


def test_replay_adds_the_same_few_earlier_rows_to_inits_batches():
    first = train_chain("cnn", Init(), "a")[0]
    job = replace(toy_job("cnn", [after(first, Replay(memory=5))], "a"), earlier=(first[0].train,))
    learner, plain = build(job), build(toy_job("cnn", [Init()], "a"))
    batches = [rows for epoch in range(3) for rows in learner.batches(0, epoch)]
    own = [rows for epoch in range(3) for rows in plain.batches(0, epoch)]
    assert [rows[: len(rows) // 2].tolist() for rows in batches] == [rows.tolist() for rows in own]
    assert {row for rows in batches for row in rows[len(rows) // 2 :]} == set(range(22, 27))


def test_replay_without_a_memory_is_init_and_with_one_is_not(tmp_path):
    methods = ["init", {"name": "replay", "memory": [0, 20]}]
    run(tmp_path, methods=methods)
    found = predictions(tmp_path / "out")
    assert (len(found), len(set(found.values()))) == (7, 5)


@pytest.mark.parametrize("averaging", ["none", "ema", "swad"])
def test_a_finished_model_is_freed_without_the_garbage_collector(averaging):
    job = toy_job("cnn", [Init()], averaging=averaging)
    train(job)
    gc.disable()
    try:
        model = weakref.ref(train(job, model=True)[0].model)
        assert model() is None
    finally:
        gc.enable()
