"""What each sequential method must do, whatever its implementation."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from dgsweep_trainers.job import Member, ParentStage
from dgsweep_trainers.sequential import fisher as fisher_module
from dgsweep_trainers.sequential.fisher import fisher_information
from dgsweep_trainers.sequential.hat import capacity_taken, compensation
from dgsweep_trainers.sequential.quadratic import QuadraticRegulariser
from dgsweep_trainers.sequential.settings import EWC, HAT, IMMMean, IMMMode, Init
from dgsweep_trainers.state.weights import WORD_IDS, WORD_ROWS
from dgsweep_trainers.training.loop import Loop
from tests.trainers.toys import SHAPES, after, build, same_weights, toy_job, train, train_chain

DROPOUT = {"dropout": 0.5}


def final_weights(*arguments, **options):
    return train_chain(*arguments, **options)[-1][1].weights


@pytest.mark.parametrize("fisher", ["per-example", "per-batch"])
def test_ewc_without_strength_is_init_exactly(fisher):
    init = final_weights("cnn", Init(), shape=DROPOUT)
    assert same_weights(init, final_weights("cnn", EWC(strength=0, fisher=fisher), shape=DROPOUT))
    assert not same_weights(init, final_weights("cnn", EWC(fisher=fisher), shape=DROPOUT))


def test_the_heads_fisher_is_that_of_logistic_regression():
    job = toy_job("cnn", [Init()], shape=DROPOUT)
    learner = build(job).eval()
    x = learner.evaluate(learner.representations, job.train.texts)["features"][0]
    p = np.exp(learner.evaluate(learner.outputs, job.train.texts)["final"][0, :, 1])
    expected = ((p - job.train.labels)[:, None] ** 2 * x**2).mean(axis=0)
    np.testing.assert_allclose(
        fisher_information(learner, job.train)["head.weight"].flatten(), expected
    )


def test_the_fisher_does_not_depend_on_how_many_examples_go_at_once(monkeypatch):
    job = toy_job("te", [Init()])
    usual = fisher_information(build(job), job.train)
    monkeypatch.setattr(fisher_module, "_AT_ONCE", dict.fromkeys(("cpu", "cuda"), (10**6, 24)))
    torch.testing.assert_close(fisher_information(build(job), job.train), usual)


@pytest.mark.parametrize("architecture", SHAPES)
def test_the_fisher_in_bfloat16_stays_close_to_float64(architecture):
    jobs = (toy_job(architecture, [Init()], precision=p) for p in ("float64", "bfloat16"))
    exact, rounded = (fisher_information(build(job), job.train) for job in jobs)
    for name in exact.keys() - {WORD_IDS}:
        assert (rounded[name] - exact[name]).norm() < 0.15 * exact[name].norm(), name


@pytest.mark.parametrize("method", [EWC(), EWC(fisher="per-batch"), IMMMode()], ids=str)
def test_a_fisher_left_by_the_parent_is_the_one_that_the_child_would_measure(method):
    options = {"class_weights": True, "shape": DROPOUT}
    job = toy_job("cnn", [Init()], **options)
    job = replace(job, train=job.train[np.r_[0:22:2, 1:7:2]])
    parents = [train(job, child_methods=(method,) * count)[0] for count in (1, 2)]
    assert parents[0].weights.keys() < parents[1].weights.keys()
    children = [toy_job("cnn", [after((job, p), method)], "b", **options) for p in parents]
    assert same_weights(*(train(child)[0].weights for child in children))


def second_stage(method, architecture="cnn"):
    [first] = train_chain(architecture, Init(), "a")
    return first, toy_job(architecture, [after(first, method)], "b")


def test_the_fisher_is_zero_for_unseen_words():
    (first_job, _), job = second_stage(EWC())
    learner = build(job)
    rows = learner.backbone.aligned(fisher_information(learner, first_job.train), WORD_ROWS)[0]
    seen = np.isin(learner.backbone.table.ids, first_job.train.texts.packed())
    assert rows[seen].any()
    assert (~seen).sum() > 5
    assert not rows[~seen].any()


def test_the_penalty_gradient_is_strength_times_fisher_times_distance():
    (first_job, _), job = second_stage(EWC(strength=7))
    learner = build(job)
    fisher = fisher_information(learner, first_job.train)
    anchor = {name: p.detach().cpu().clone() for name, p in learner.named_parameters()}
    loop = Loop(learner)
    learner.train()
    learner.step(job.train[np.arange(8)[None]], loop)
    optimiser = loop.optimisers["model"]
    with torch.no_grad():
        learner.start_gradients(optimiser.parameters, optimiser.gradients)
    for name, p in learner.named_parameters():
        importance = learner.backbone.aligned(fisher, name).cpu()
        expected = 7 * importance * (p.detach().cpu() - anchor[name])
        assert expected.any()
        torch.testing.assert_close(p.grad.cpu(), expected)


def test_swapping_the_first_two_domains_changes_ewc():
    kernels = [final_weights("cnn", EWC(), order)["backbone.kernel"] for order in ("abc", "bac")]
    assert not torch.allclose(*kernels, atol=1e-3)


def unmerged(job, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(QuadraticRegulariser, "finish", lambda self: None)
        return train(job)[0].weights["backbone.kernel"]


def test_imm_mean_is_the_mean_of_the_domains_models(monkeypatch):
    stages = train_chain("cnn", IMMMean())
    models = torch.stack([unmerged(job, monkeypatch) for job, _ in stages])
    torch.testing.assert_close(stages[-1][1].weights["backbone.kernel"], models.mean(0))


def test_imm_mode_lies_between_its_inputs_and_is_neither(monkeypatch):
    (_, first), job = second_stage(IMMMode())
    old, new = first.weights["backbone.kernel"], unmerged(job, monkeypatch)
    merged = train(job)[0].weights["backbone.kernel"]
    assert ((merged - old) * (merged - new) <= 1e-20).all()
    assert not any(torch.allclose(merged, other) for other in (old, new, (old + new) / 2))


def test_equal_fishers_make_mode_equal_mean(monkeypatch):
    def flat_fisher(learner, *_):
        ones = {name: torch.ones_like(p).cpu() for name, p in learner.named_parameters()}
        return ones | {WORD_IDS: torch.arange(60), WORD_ROWS: torch.ones(60, 6).double()}

    monkeypatch.setattr("dgsweep_trainers.sequential.quadratic.fisher_information", flat_fisher)
    mean, mode = (final_weights("cnn", kind(strength=0.1)) for kind in (IMMMean, IMMMode))
    torch.testing.assert_close(mean, {name: mode[name] for name in mean})


@pytest.mark.parametrize("architecture", SHAPES)
def test_hat_with_binary_masks_forgets_nothing(architecture):
    [(first_job, first)] = train_chain(architecture, HAT(), "a")
    weights = first.weights | {"masks": first.weights["masks"].round()}
    assert 0 < weights["masks"].mean() < 1
    parent = ParentStage(weights, first_job.train, 1)
    learner = build(toy_job(architecture, [Member(HAT(), 0, parent)], "b"))

    def logits(mask):
        learner.eval()
        texts = first_job.train.texts[np.arange(len(first_job.train))[None]]
        return learner._logits(learner.backbone.prepare(texts), mask).detach()

    own, every = learner.earlier_masks[:, 0], torch.ones_like(learner.used)
    own_before, every_before = logits(own), logits(every)
    Loop(learner).run()
    torch.testing.assert_close(logits(own), own_before, atol=1e-12, rtol=0)
    assert not torch.allclose(logits(every), every_before)


def test_hat_compensation_at_zero_is_the_ratio_of_scales():
    assert compensation(torch.tensor(0.0), torch.tensor(8.0), torch.tensor(400.0)) == 50


def test_hat_regulariser_is_the_mean_gate_at_first_and_finite_when_full():
    mask = torch.tensor([[0.2, 0.4, 0.9]])
    assert capacity_taken(mask, torch.zeros(1, 3)).item() == pytest.approx(0.5)
    assert capacity_taken(mask, torch.ones(1, 3)).item() == 0


def test_hat_mask_options_change_predictions_only():
    outcomes = [train_chain("te", HAT(mask=m), "ab")[-1][1] for m in ("mean", "last", "cumulative")]
    assert all(same_weights(outcomes[0].weights, other.weights) for other in outcomes)
    assert len({outcome.probabilities["final"].tobytes() for outcome in outcomes}) == 3


def test_seeds_and_only_seeds_change_the_result():
    job = toy_job("cnn", [Init()], shape=DROPOUT)
    torch.manual_seed(1)
    first = train(job)[0].weights
    torch.manual_seed(2)
    assert same_weights(first, train(job)[0].weights)
    assert not same_weights(first, train(replace(job, members=(Member(Init(), 1),)))[0].weights)
