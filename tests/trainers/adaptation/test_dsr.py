from dataclasses import replace

import numpy as np
import pytest
import torch

from dgsweep_trainers.adaptation.dsr import Branch, recognition_cost
from tests.trainers.adaptation.jobs import (
    assert_same_function,
    first_batch,
    job_of,
    moved_by,
    small,
    started,
)
from tests.trainers.toys import TARGET, examples, train


def test_a_one_row_memory_returns_that_row():
    branch = Branch(texts=1, width=4, classes=2)
    branch.memory.normal_()
    representations = torch.randn(3, 4)
    context, own = branch.with_context(representations).chunk(2, dim=1)
    assert context.equal(branch.memory.expand(3, 4))
    assert own.equal(representations)


def plain_probabilities(learner, text, mixture):
    """The paper's equations, for one text."""
    h, attend = learner.features(text).values, learner.attend
    n, answers = attend.descriptors, []
    for d, branch in enumerate(learner.branches):
        refined = (attend.key(n) @ attend.query(n[d])).softmax(0) @ n
        scores = torch.tanh(attend.from_descriptor(refined) + attend.from_state(h)) @ attend.score
        r = scores.softmax(0) @ h
        m = (branch.memory @ r).softmax(0) @ branch.memory
        answers.append(branch.head(torch.cat([m, r])).softmax(0))
    if mixture == "uniform":
        return torch.stack(answers).mean(0)
    return learner.domain_classifier(h.mean(0)).softmax(0) @ torch.stack(answers)


@pytest.mark.parametrize("mixture", ["posterior", "uniform"])
def test_an_unseen_domain_gets_the_mixture_of_all_branches(mixture):
    learner, _ = started(job_of(small("dsr", mixture=mixture), classes=3))
    for parameter in learner.eval().parameters():
        parameter.data.normal_()
    plain = [plain_probabilities(learner, TARGET.texts[np.array([n])], mixture) for n in range(5)]
    ours = learner.outputs(TARGET.texts[:5])["final"][0].exp()
    assert_same_function(ours, torch.stack(plain), learner.groups()["model"].parameters)


def test_each_domain_pass_moves_only_its_own_part():
    job = job_of(small("dsr"))
    (learner, loop), batch = started(job), first_batch(job)
    assert moved_by(learner, lambda: learner.train_discriminator(batch, loop)) == {
        "domain_classifier"
    }
    assert moved_by(learner, lambda: learner.train_adversary(batch, loop)) == {"backbone"}
    assert moved_by(learner, lambda: learner.step(batch, loop)) == {
        "backbone",
        "attend",
        "branches",
    }


def test_the_adversarys_loss_stays_finite_when_the_domain_is_obvious():
    posterior = torch.tensor([[0.5, 0.2, 0.3], [0.1, 0.8, 0.1]]).log()
    expected = -np.log(0.5) - np.log(0.2)
    assert recognition_cost(posterior, torch.arange(2)).item() == pytest.approx(expected)
    certain = torch.tensor([[200.0, 0]]).log_softmax(1)
    assert recognition_cost(certain, torch.tensor([0])) == 200


def test_an_epoch_takes_the_sources_in_alternating_order_and_then_the_domain_passes():
    learner, loop = started(job_of(small("dsr"), batch_size=11))
    groups, sources, logits = [], [], learner.logits
    loop.update = lambda loss, group="model": groups.append(group)
    learner.logits = lambda number, features: sources.append(number) or logits(number, features)
    for loop.epoch, order in enumerate([[0, 0, 1, 1, 2, 2], [2, 2, 1, 1, 0, 0]]):
        loop.step_in_epoch, groups[:], sources[:] = 0, [], []
        loop.train_epoch()
        assert groups == ["model"] * 6 + ["domain classifier"] * 6 + ["adversary"] * 6
        assert sources == order
        batches = learner.batches(0, loop.epoch)
        assert [{*learner.job.train.domains[rows]} for rows in batches[:6]] == [{n} for n in order]
        assert sorted(np.concatenate(batches)) == sorted([*range(66)] * 3)


def test_a_memory_holds_its_sources_training_texts_as_its_pass_begins():
    job = job_of(small("dsr"))
    learner, loop = started(job)
    texts = job.train.texts[job.train.domains == 0]
    expected = learner.eval().represent(0, texts)[0].detach()
    loop.train_epoch()
    torch.testing.assert_close(learner.branches[0].memory.data, expected)


def test_validation_and_target_text_never_enter_a_memory():
    job = job_of(small("dsr"))
    learner, loop = started(job)
    loop.train_epoch()
    [outcome] = train(job_of(small("dsr"), epochs=1))
    for number, branch in enumerate(learner.branches):
        assert outcome.weights[f"branches.{number}.memory"].equal(branch.memory.cpu())


def test_the_rates():
    learner, _ = started(job_of(small("dsr")))
    assert [learner.lr_factor(epoch) for epoch in range(5)] == [1, 1, 1, 0.95, 0.95**2]
    assert [0.1 * group.lr_factor for group in learner.groups().values()] == [0.1, 0.003, 0.003]


def test_with_one_source_dsr_is_its_control():
    alone = {"domains": ("a",), "train": examples("a", 22), "validation": examples("a", 9, salt=1)}
    [dsr], [control] = (train(replace(job_of(small("dsr", adapt=a)), **alone)) for a in (1, 0))
    np.testing.assert_allclose(dsr.probabilities["final"], control.probabilities["final"])
