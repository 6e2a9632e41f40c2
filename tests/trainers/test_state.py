"""The contract for training state, over plug-ins that hold every kind of it.

The oracles are torch's own `state_dict`, autograd and optimisers.
"""

import copy
import gc
import json
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch
from torch import nn

from dgsweep_trainers.catalog import METHODS
from dgsweep_trainers.examples import NO_EXAMPLES
from dgsweep_trainers.job import Member, ParentStage, Request
from dgsweep_trainers.sequential.fisher import fisher_information
from dgsweep_trainers.sequential.quadratic import QuadraticRegulariser
from dgsweep_trainers.sequential.settings import EWC, IMMMean, IMMMode, Init
from dgsweep_trainers.state.checksums import from_checked_bytes, to_checked_bytes
from dgsweep_trainers.state.weights import WORD_ROWS
from dgsweep_trainers.trained import probabilities, restored, state_of
from dgsweep_trainers.training.averaging import valley
from dgsweep_trainers.training.checkpoint import Checkpoints
from dgsweep_trainers.training.loop import Loop
from dgsweep_trainers.training.stack import train_stack
from tests.trainers import stateful
from tests.trainers.stateful import (
    AfterInit,
    CountingSettings,
    LayeredSettings,
    TaughtSettings,
    ThawingSettings,
)
from tests.trainers.toys import TARGET, after, build, toy_job, train, train_chain

PLUG_INS = [LayeredSettings(), CountingSettings(), ThawingSettings(), TaughtSettings()]
# Each method on a plug-in's architecture or a built-in one, and a built-in method on the former.
CASES = [*((m, "normed") for m in (*PLUG_INS, EWC())), *((m, "cnn") for m in PLUG_INS[::2])]
each_case = pytest.mark.parametrize(
    ("method", "architecture"), CASES, ids=[f"{m.name}-{a}" for m, a in CASES]
)


def job_of(method, architecture="normed", domain="a", parent=None, **settings):
    job = toy_job("cnn", [Member(method, 0, parent)], domain, **{"monitor": "loss"} | settings)
    return job if architecture == "cnn" else replace(job, architecture=stateful.NormedSettings())


@cache
def stage(method, architecture="normed", position=1):
    """The job of a stage, its model as trained, and what it hands on."""
    parent = stage(method, architecture, position - 1)[2] if position > 1 else None
    job = job_of(method.at_stage(position), architecture, "abc"[position - 1], parent)
    [outcome] = train(job, model=True)
    return job, outcome.model, ParentStage(outcome.weights, job.train, position)


def snapshot(model):
    return copy.deepcopy(dict(model.state_dict()))


def assert_equal(found, expected):
    torch.testing.assert_close(dict(found), dict(expected), rtol=0, atol=0)


def scripted(job, losses):
    """A loop whose validation losses are these."""
    loop, losses = Loop(build(job)), iter(losses)
    loop.learner.validation_scores = lambda: [{"loss": next(losses)}]
    return loop


@each_case
@pytest.mark.parametrize("best", [0, 1])
def test_the_best_epoch_restores_the_whole_state(method, architecture, best):
    loop, seen = scripted(stage(method, architecture, 2)[0], 1 - np.eye(3)[best]), []
    loop.run(after_epoch=lambda: seen.append(snapshot(loop.learner)))
    assert len(seen) == 3
    assert_equal(snapshot(loop.learner), seen[best])


@each_case
@pytest.mark.parametrize("averaging", ["none", "ema", "swad"])
def test_a_stage_resumes_in_the_same_state(method, architecture, averaging):
    job, saved = job_of(method, architecture, averaging=averaging, head_epochs=1), []

    def finished(checkpoint, seconds=np.inf):
        files = Checkpoints(lambda: checkpoint, saved.append, seconds)
        request = Request(scored=TARGET.texts, model=True)
        return train_stack(job, [request], checkpoints=files)[0]

    unbroken = finished(None, seconds=0)
    for steps in (4, 8):
        resumed = finished(saved[steps - 1])
        assert resumed.diagnostics["resumed_at_step"] == steps
        assert resumed.curve == unbroken.curve
        assert_equal(snapshot(resumed.model), snapshot(unbroken.model))


def test_a_checkpoint_of_the_first_format_is_passed_over():
    job = job_of(Init(), "cnn")
    place = json.dumps({"counters": [1, 1, 1], "standing": {}}).encode()
    tensors = {f"state/{index}": torch.ones(()) for index in range(30)}
    old = to_checked_bytes(tensors | {"place": torch.tensor(list(place), dtype=torch.uint8)})
    files = Checkpoints(lambda: old, print, np.inf)
    [outcome] = train_stack(job, [Request(scored=TARGET.texts)], checkpoints=files)
    assert outcome.curve == train(job)[0].curve
    assert files.exist


@each_case
@pytest.mark.parametrize("position", [1, 2])
def test_the_next_stage_starts_in_the_state_that_the_last_ended_in(method, architecture, position):
    ended, started = (
        stage(method, architecture, position)[1],
        build(stage(method, architecture, position + 1)[0]),
    )
    # A word table has its stage's words, and an anchor and a teacher are its stage's constants.
    others = (WORD_ROWS, "anchor", "teacher", *(["later"] if position == 1 else []))
    found, expected = (
        {n: t.double() for n, t in snapshot(model).items() if not n.startswith(others)}
        for model in (started, ended)
    )
    assert_equal(found, expected)


def test_a_constant_made_of_the_inherited_weights_is_made_again_in_every_stage():
    ended, started = stage(TaughtSettings(), position=2)[1], stage(TaughtSettings(), position=3)[1]
    assert not ended.anchor.equal(ended.head.weight)
    assert started.anchor.equal(ended.head.weight)
    assert_equal(snapshot(started.teacher), snapshot(ended.head))


def test_a_buffer_that_init_sizes_for_its_stage_keeps_that_size():
    class Sized(stateful.Counting):
        def __init__(self, job):
            super().__init__(job)
            self.register_buffer("by_stage", torch.zeros(2 if job.members[0].parent else 1))

        def finish(self):
            self.by_stage += 1

    class Settings(CountingSettings):
        implementation = Sized

    assert stage(Settings(), position=2)[1].by_stage.tolist() == [1, 1]


def test_layers_that_the_parents_method_lacks_start_afresh_and_are_then_handed_on():
    (_, first, _), (job, second, _), (last_job, *_) = (
        stage(AfterInit(), "normed", n) for n in (1, 2, 3)
    )
    assert_equal(snapshot(build(job).backbone), snapshot(first.backbone))
    assert_equal(snapshot(build(last_job)), snapshot(second))


@each_case
def test_the_exported_state_is_the_model(method, architecture):
    job, model, _ = stage(method, architecture, 2)
    bare = replace(job, members=(Member(method, seed=0),), train=NO_EXAMPLES)
    again = restored(bare, from_checked_bytes(to_checked_bytes(state_of(model))))
    np.testing.assert_allclose(*(probabilities(each, TARGET.texts) for each in (again, model)))
    assert again.state_dict().keys() == model.state_dict().keys()


def states_by_step(loop):
    seen = []
    loop.run(lambda: seen.append(snapshot(loop.learner)))
    return seen


def assert_is_average(model, states, shares):
    for name, found in snapshot(model).items():
        values = [each.get(name) for each in states]
        if name in ("history", "rounded", "late") or not found.is_floating_point():
            assert found.equal(values[-1]), name
        elif name.startswith(("backbone.fixed", "backbone.limits", "random")):
            assert found.equal(values[0]), name
        else:
            expected = torch.tensordot(shares / shares.sum(), torch.stack(values), 1)
            torch.testing.assert_close(found, expected, msg=name)


@pytest.mark.parametrize("method", PLUG_INS[:3], ids=lambda method: method.name)
def test_the_moving_average_covers_statistics_and_weights_alike(method):
    loop = scripted(job_of(method, averaging="ema", ema_decay=0.8), [1, 0, 1])
    states = states_by_step(loop)
    # Averaging leaves the steps themselves as they were.
    assert_equal(states[-1], states_by_step(scripted(job_of(method), [1, 0, 1]))[-1])
    assert_is_average(loop.learner, states[:6], 0.8 ** torch.arange(5.0, -1, -1).double())


@pytest.mark.parametrize("method", PLUG_INS[:3], ids=lambda method: method.name)
@pytest.mark.parametrize(
    "losses", [[1, 1, 1, 9, 1, 1, 1, 9, 9], [9, 1, 1, 9, 9, 9, 9, 9, 9], [*range(9, 0, -1)]]
)
def test_swad_covers_statistics_and_weights_alike(method, losses):
    # After every third step, the epoch asks for a loss too.
    asked = np.insert(losses, [3, 6, 9], 0).tolist()
    loop = scripted(job_of(method, averaging="swad"), asked)
    first, last, _ = valley(losses) or (8, 8, False)
    states = states_by_step(loop)[first : last + 1]
    assert_is_average(loop.learner, states, torch.ones(len(states)).double())


@pytest.mark.parametrize("clip", [None, 0.1])
def test_freezing_and_unfreezing_follow_torchs_optimiser(clip):
    class Plain:
        def __init__(self, model):
            rest = [p for p in model.parameters() if p is not model.backbone.word_vectors()]
            groups = [{"params": [model.backbone.word_vectors()], "weight_decay": 0}]
            self.model = model
            self.optimiser = torch.optim.AdamW([*groups, {"params": rest}], 0.02, weight_decay=0.5)

        def update(self, loss):
            for parameter in self.model.parameters():
                parameter.grad = torch.zeros_like(parameter) if parameter.requires_grad else None
            loss.sum().backward()
            nn.utils.clip_grad_norm_(self.model.parameters(), clip or np.inf)
            self.optimiser.step()

    job = job_of(ThawingSettings(), weight_decay=0.5, clip=clip)
    plain = Plain(build(job))
    for epoch in range(3):
        for step, rows in enumerate(plain.model.batches(0, epoch)):
            plain.epoch, plain.step_in_epoch = epoch, step
            plain.model.step(job.train[rows[None]], plain)
    found = states_by_step(Loop(build(job)))[-1]
    torch.testing.assert_close(found, snapshot(plain.model), rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("name", ["ewc", "imm-mean", "imm-mode", "fish", "dann", "replay"])
def test_a_frozen_parameter_stays_as_it_is_and_is_never_copied(name):
    method, parent = METHODS[name](), stage(Init())[2]
    parent = parent if method.course == "sequential" else None
    job = job_of(method, "normed", "b" if parent else "ab", parent, averaging="swad", epochs=1)
    before, copies = stage(Init())[1].backbone.fixed.weight, []

    def count_copies():
        tensors = (each for each in gc.get_objects() if issubclass(type(each), torch.Tensor))
        copies.append(len({each.data_ptr() for each in tensors if each.shape == before.shape}))

    count_copies()
    loop = Loop(build(job))
    loop.run(after_epoch=count_copies)
    loop.learner.finish()
    assert loop.learner.backbone.fixed.weight.equal(before)
    # The model's own tensor, and no gradient, moment, anchor, average or best copy.
    assert copies[1] - copies[0] <= 1


class RegularisedAndLayered(QuadraticRegulariser, stateful.Layered):
    def __init__(self, job):
        super().__init__(job)
        self.backbone.word_vectors().requires_grad_(False)
        self.adapter.bias.requires_grad_(False)


@pytest.mark.parametrize("architecture", ["normed", "cnn"])
def test_the_fisher_is_autograds_for_every_parameter_that_is_not_frozen(architecture):
    class Settings(Init):
        implementation = RegularisedAndLayered

    job = job_of(Settings(), architecture)
    model, few = build(job).eval(), job.train[:5]
    free = {name: p for name, p in model.named_parameters() if p.requires_grad}
    expected = dict.fromkeys(free, 0)
    for row in range(len(few)):
        batch = few[np.array([[row]])]
        loss = model.cross_entropy(model(model.backbone.prepare(batch.texts)), batch).sum()
        gradients = torch.autograd.grad(loss, [*free.values()], materialize_grads=True)
        expected = {n: expected[n] + g**2 / len(few) for n, g in zip(free, gradients, strict=True)}
    torch.testing.assert_close(fisher_information(model, few), expected)


def test_measuring_the_fisher_with_dropout_leaves_the_statistics():
    parent = stage(Init())[2]
    model = build(job_of(EWC(fisher="per-batch"), domain="b", parent=parent))
    assert_equal(snapshot(model.backbone), snapshot(stage(Init())[1].backbone))


@pytest.mark.parametrize("method", [IMMMean(), IMMMode()], ids=lambda method: method.name)
def test_imm_merges_the_statistics_with_the_weights(method):
    _, first, parent = stage(Init())
    loop = Loop(build(job_of(method, domain="b", parent=parent)))
    loop.run()
    norm = loop.learner.backbone.norm
    expected = (first.backbone.norm.running_var + norm.running_var) / 2
    loop.learner.finish()
    torch.testing.assert_close(norm.running_var, expected)
    assert loop.learner.backbone.limits.equal(first.backbone.limits)


def test_each_member_of_a_stack_has_its_own_state():
    class Stacked(QuadraticRegulariser):
        def __init__(self, job):
            super().__init__(job)
            self.register_buffer("steps", torch.zeros(len(job.members), 1))

        def step(self, batch, loop):
            super().step(batch, loop)
            self.steps = self.steps + 1

    class Settings(Init):
        implementation = Stacked

        def at_stage(self, position):
            return self

    firsts = [train_chain("cnn", Settings(), domain)[0] for domain in "ac"]
    members = [after(first, Settings(), seed) for seed, first in enumerate(firsts)]
    outcomes = train(toy_job("cnn", members, "b", epochs=12, patience=1, lr=0.05))
    assert len({len(outcome.curve) for outcome in outcomes}) == 2
    for (_, first), second in zip(firsts, outcomes, strict=True):
        assert second.weights["steps"].item() == 3 * (first.best_epoch + second.best_epoch)


def test_a_parameter_may_be_in_two_groups_and_a_method_may_zero_its_gradients():
    class Tidy(stateful.Layered):
        def groups(self):
            return super().groups() | {"spare": super().groups()["model"]}

        def step(self, batch, loop):
            self.zero_grad()
            super().step(batch, loop)

    class Settings(LayeredSettings):
        implementation = Tidy

    assert_equal(snapshot(stage(Settings())[1]), snapshot(stage(LayeredSettings())[1]))


def test_tensors_of_any_type_are_stored_even_if_they_share_memory():
    whole = torch.arange(6.0).bfloat16()
    tensors = {"whole": whole, "view": whole[2:], "flag": torch.tensor(True), "none": whole[:0]}
    data = to_checked_bytes(tensors)
    assert_equal(from_checked_bytes(data), tensors)
    assert from_checked_bytes(data[:-2] + b"!!") is None
