from dataclasses import replace

import numpy as np
import pytest
import torch

from dgsweep_trainers.adaptation.blse import BLSE
from dgsweep_trainers.adaptation.pivots import choose_pivots, words_of
from dgsweep_trainers.training.loop import Loop
from tests.trainers.adaptation.jobs import (
    assert_same_function,
    first_batch,
    job_of,
    moved_by,
    small,
    started,
    texts_of,
)
from tests.trainers.toys import VECTORS, WORDS, examples


class Translated(BLSE):
    """The target has its own ids for the source's words."""

    def lexicon(self):
        return np.arange(1, WORDS)[:, None] + [0, WORDS]


def with_rotated_target(**train):
    rotation, _ = np.linalg.qr(np.random.default_rng(0).normal(size=(6, 6)))
    job = job_of(small("blse"), **train)
    job = replace(job, vectors=np.vstack([VECTORS, VECTORS @ rotation]), train=examples("a", 60))
    return Loop(Translated(job))


def test_a_text_is_its_mean_word_vector():
    learner, _ = started(job_of(small("blse")))
    means = learner.backbone.prepare(texts_of([3, 9, 3], [7]))
    np.testing.assert_allclose(means.cpu(), [VECTORS[[3, 9, 3]].mean(axis=0), VECTORS[7]])


def test_the_projection_loss_is_the_mean_squared_gap_over_the_lexicon():
    learner = with_rotated_target().learner
    source, target = learner.job.runtime.tensor(learner.job.vectors[learner.lexicon()]).unbind(1)
    maps = learner.backbone.source_map, learner.target_map
    plain = (maps[0](source) - maps[1](target)).square().mean()
    assert_same_function(learner.projection_loss(), plain, [each.weight for each in maps])


def test_equal_maps_cost_nothing_and_agree():
    job = job_of(small("blse"))
    learner, _ = started(job)

    def paths_agree():
        through_source = learner(learner.backbone.prepare(job.unlabelled)).log_softmax(-1)
        return torch.allclose(learner.outputs(job.unlabelled)["final"], through_source)

    assert not paths_agree()
    learner.target_map.load_state_dict(learner.backbone.source_map.state_dict())
    assert learner.projection_loss().item() == pytest.approx(0, abs=1e-12)
    assert paths_agree()


@pytest.mark.parametrize(("alpha", "also"), [(0, set()), (0.5, {"target_map"})])
def test_only_the_lexicon_trains_the_target_map(alpha, also):
    job = job_of(small("blse", alpha=alpha))
    learner, loop = started(job)
    moved = moved_by(learner, lambda: learner.step(first_batch(job), loop))
    assert moved == {"backbone", "head", *also}


def test_a_rotated_target_is_classified_as_well_as_the_source():
    loop = with_rotated_target(batch_size=60, lr=0.03)
    for loop.epoch in range(200):
        loop.step_in_epoch = 0
        loop.train_epoch()
    learner, train = loop.learner, loop.job.train
    rotated = replace(train.texts, values=train.texts.values + WORDS)
    source = learner(learner.backbone.prepare(train.texts))[0].argmax(1).cpu().numpy()
    target = learner.outputs(rotated)["final"][0].argmax(1).cpu().numpy()
    assert (source == train.labels).mean() > 0.7
    assert (source == target).mean() >= 0.95


def test_the_lexicon_has_the_commonest_shared_words_with_vectors():
    job = job_of(small("blse", words=2))
    vectors = VECTORS * (np.arange(WORDS) != 1)[:, None]
    target = texts_of([1] * 50, [40] * 50, [20] * 20, [2, 16])
    learner, _ = started(replace(job, vectors=vectors, unlabelled=target))
    assert learner.lexicon().tolist() == [[2, 2], [20, 20]]


def test_the_lexicon_may_be_the_words_of_the_pivots():
    job = job_of(small("blse", lexicon="pivots", pivots=3))
    words = words_of(choose_pivots(job, 3, min_texts=2).codes)
    assert started(job)[0].lexicon().tolist() == [[word, word] for word in words]


def test_domains_with_no_word_in_common_are_refused():
    learner, _ = started(replace(job_of(small("blse")), unlabelled=texts_of([50])))
    with pytest.raises(ValueError, match="both source and target"):
        learner.projection_loss()
