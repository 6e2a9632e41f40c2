import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from dgsweep_trainers.adaptation.acan import discrepancy, pair_cost
from dgsweep_trainers.adaptation.das import mean_entropy
from dgsweep_trainers.adaptation.word_cnn import feature_divergence, ramp
from tests.trainers.adaptation.jobs import Recorder, first_batch, job_of, moved_by, small, started
from tests.trainers.toys import train


def test_j_is_a_symmetric_divergence_that_ignores_scale():
    first, second = torch.rand(2, 5, 7, generator=torch.Generator().manual_seed(0)).double()
    p, q = (torch.distributions.Categorical(batch.mean(0)) for batch in (first, second))
    expected = torch.distributions.kl_divergence(p, q) + torch.distributions.kl_divergence(q, p)
    for pair in ((first, second), (second, first), (9 * first, second)):
        torch.testing.assert_close(feature_divergence(*pair), expected)
    assert feature_divergence(first, first) == 0
    assert feature_divergence(first, 0 * second).isfinite()


def test_uniform_predictions_have_the_entropy_ln_2():
    assert mean_entropy(torch.ones(1, 4, 2)).item() == pytest.approx(math.log(2))


def test_the_ramp():
    assert [3 * ramp(e) for e in (0, 15, 30, 50)] == pytest.approx([0, 0.8595, 3, 3], abs=5e-5)


def test_das_with_zero_weights_is_its_control():
    [idle] = train(job_of(small("das", alignment=0, entropy=0, bootstrap=0)))
    [control] = train(job_of(small("das", adapt=False)))
    np.testing.assert_allclose(idle.probabilities["final"], control.probabilities["final"])


def test_das_adds_each_term_from_its_own_batch():
    job = job_of(small("das", dropout=0, entropy=0.7))
    learner, _ = started(job)
    learner.ensemble.copy_(torch.rand_like(learner.ensemble))
    batch, loop, draws = (
        first_batch(job),
        Recorder(epoch=15, step_in_epoch=1),
        Recorder().stream(""),
    )
    learner.step(batch, loop)
    # There are 22 labelled and 10 unlabelled texts of the source, and 20 of the target.
    sources, targets, union = (draws.integers(count, size=8) for count in (32, 20, 52))
    source, either = (learner.features(learner.corpus[rows]) for rows in (sources, union))
    target = learner.features(job.unlabelled[targets])
    guesses = learner.ensemble[union].argmax(1)
    expected = (
        learner.cross_entropy(learner.head(learner.features(batch.texts)), batch)[0]
        + 200 * feature_divergence(source, target)
        + 0.7 * mean_entropy(learner.head(target))
        + 3 * ramp(15) * F.cross_entropy(learner.head(either)[0], guesses)
    )
    torch.testing.assert_close(loop.updates[0][1], expected)


def test_the_ensemble_averages_each_epochs_predictions_without_dropout():
    learner, loop = started(job_of(small("das")))
    expected = torch.zeros_like(learner.ensemble)
    for loop.epoch in range(3):
        loop.step_in_epoch = 0
        loop.train_epoch()
        torch.testing.assert_close(learner.ensemble, expected)
        expected = (expected + learner.eval().outputs(learner.corpus)["final"][0].exp()) / 2


def test_an_epoch_of_das_is_six_passes_over_the_labelled_rows():
    for adapt in (True, False):
        assert started(job_of(small("das", steps=None, adapt=adapt)))[1].steps_per_epoch == 16


@pytest.mark.parametrize("name", ["das", "acan"])
def test_no_class_has_weights_longer_than_3(name):
    [outcome] = train(job_of(small(name), lr=2))
    heads = [value for key, value in outcome.weights.items() if key.endswith("head.1.weight")]
    assert torch.cat(heads).norm(dim=1).max().item() == pytest.approx(3)


def test_each_phase_of_acan_moves_only_its_own_part():
    job = job_of(small("acan"))
    learner, loop = started(job)
    moves, update = [], loop.update
    loop.update = lambda *arguments: moves.append(moved_by(learner, lambda: update(*arguments)))
    learner.step(first_batch(job), loop)
    heads = {"head", "second_head"}
    assert moves == [heads | {"backbone"}, heads, {"backbone"}, {"backbone"}]


def test_the_losses_of_acans_phases():
    job = job_of(small("acan", dropout=0))
    learner, _ = started(job)
    batch, loop = first_batch(job), Recorder(epoch=15)
    learner.step(batch, loop)
    source = learner.features(batch.texts)
    target = learner.features(job.unlabelled[loop.stream("").integers(20, size=8)])
    heads = learner.head, learner.second_head
    c = sum(learner.cross_entropy(head(source), batch)[0] for head in heads)
    first, second = (head(target)[0].softmax(-1) for head in heads)
    delta, k = F.l1_loss(first, second), pair_cost(target[0], (first + second).argmax(1))
    encoder = c + 0.1 * delta + 1.5 * ramp(15) * k
    expected = [c + 5 * feature_divergence(source, target), c - 0.1 * delta, encoder, encoder]
    torch.testing.assert_close([loss for _, loss in loop.updates], expected)


def test_acans_heads_start_apart_and_identical_ones_agree():
    job = job_of(small("acan", dropout=0))
    learner, _ = started(job)
    features = learner.features(job.unlabelled)
    assert discrepancy(learner.both_heads(features).softmax(-1)) > 0
    learner.second_head.load_state_dict(learner.head.state_dict())
    assert discrepancy(learner.both_heads(features).softmax(-1)) == 0


def test_k_pairs_the_two_halves_of_a_batch():
    features = torch.tensor([[0.0, 0], [0, 0], [0, 0], [2, 2], [9, 9]])
    assert pair_cost(features, torch.tensor([0, 0, 0, 1, 1])) < 1e-6
    # Now the pair that coincides disagrees, and the pair that is 2 apart agrees.
    assert pair_cost(features, torch.tensor([0, 1, 1, 1, 1])) == pytest.approx(2.5, abs=1e-3)


def test_acan_takes_an_odd_batch():
    job = job_of(small("acan"), batch_size=3)
    [outcome] = train(replace(job, unlabelled=job.unlabelled[:1]))
    assert outcome.error is None
