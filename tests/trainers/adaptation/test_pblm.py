from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn.metrics import mutual_info_score

from dgsweep_trainers.adaptation import frozen
from dgsweep_trainers.adaptation.pivot_language_model import held_out, pivot_classes
from dgsweep_trainers.adaptation.pivots import (
    NONE,
    Pivots,
    choose_pivots,
    next_pivots,
    ngrams,
    words_of,
)
from tests.trainers.adaptation.jobs import job_of, jobs_of, small, started, texts_of
from tests.trainers.toys import examples, train

IS, NOT, GOOD, BUT = 1, 2, 3, 4


def code(*words):
    return ngrams(texts_of(words))[len(words) - 1][0]


def test_each_token_is_labelled_with_the_coming_pivot():
    codes = np.array([code(NOT, GOOD), code(GOOD)])
    labels = next_pivots(texts_of([IS, NOT, GOOD, BUT, GOOD]), codes)
    assert labels.tolist() == [0, NONE, NONE, 1, NONE]
    assert words_of(codes).tolist() == [NOT, GOOD]


def test_no_pivot_is_read_across_two_texts():
    codes = np.array([code(NOT, GOOD), code(GOOD)])
    assert (next_pivots(texts_of([GOOD, IS, NOT], [GOOD]), codes) == NONE).all()


def sets_of(texts):
    rows = (texts[np.array([row])].packed().tolist() for row in range(len(texts)))
    return [{code(*r[i : i + n]) for n in (1, 2) for i in range(len(r) - n + 1)} for r in rows]


@pytest.mark.parametrize("classes", [2, 3])
def test_pivots_are_the_most_informative_of_the_ngrams_common_to_both_domains(classes):
    job = replace(job_of(small("pblm"), classes=classes), train=examples("a", 60, classes))
    labelled, target = sets_of(job.train.texts), sets_of(job.unlabelled)
    source = labelled + sets_of(job.source_text)

    def count(gram, texts):
        return sum(gram in text for text in texts)

    information = {
        gram: mutual_info_score(job.train.labels, [gram in text for text in labelled])
        for gram in set().union(*labelled)
        if min(count(gram, labelled), count(gram, target)) >= 3
    }
    assert len(information) > 6
    pivots = choose_pivots(job, limit=6, min_texts=3)
    best = sorted(information.values(), reverse=True)[:6]
    assert [information[gram] for gram in pivots.codes] == pytest.approx(best)
    # Word 1 + c is the cue of class c.
    assert sorted(pivots.codes[:classes]) == list(range(1, classes + 1))
    assert (pivots.polarity[:classes] == pivots.codes[:classes] - 1).all()
    assert pivots.frequency.tolist() == [count(gram, source + target) for gram in pivots.codes]
    shares = [sorted(count(g, each) / len(each) for each in (source, target)) for g in pivots.codes]
    assert pivots.similarity.tolist() == pytest.approx([low / high for low, high in shares])


def test_a_corpus_without_pivots_names_the_setting_to_lower():
    with pytest.raises(ValueError, match="lower `min_texts`"):
        started(job_of(small("pblm", min_texts=100)))


def test_a_state_ignores_later_words():
    learner, _ = started(job_of(small("pblm")))
    first, second = learner.states(texts_of([1, 16, 17, 18], [1, 16, 2, 19])).split(4)
    torch.testing.assert_close(first[:2], second[:2])
    assert not torch.allclose(first[2], second[2])


def test_held_out_text_is_a_fifth_of_the_unlabelled_with_its_copies():
    corpus = texts_of([1], [2], *([word] for word in range(10, 20)), [15])
    assert np.flatnonzero(held_out(corpus, labelled=2)).tolist() == [2, 7, 12]


def test_pre_training_learns_the_coming_pivot_and_stops_on_held_out_text():
    def counting(count):
        return texts_of(
            *([1 + (start + n) % 6 for n in range(2 + start)] for start in range(count))
        )

    job = job_of(small("pblm", pivots=100), epochs=12, lr=0.1, batch_size=16)
    labelled = replace(job.train, texts=counting(22))
    [outcome] = train(replace(job, train=labelled, unlabelled=counting(15), source_text=None))
    # Only the ends of a text cannot be foreseen.
    assert outcome.curve[-1]["validation_accuracy"] > 70 > outcome.curve[0]["validation_accuracy"]
    assert outcome.diagnostics["pivots"] == 12


@pytest.mark.parametrize("classifier", ["cnn", "lstm"])
def test_the_classifier_leaves_the_encoder_unchanged(classifier):
    _, job = jobs_of(small("pblm", classifier=classifier))
    first = started(job)[0].export()
    [outcome] = train(job)
    for name, value in outcome.weights.items():
        if name.startswith("backbone"):
            assert value.equal(job.members[0].parent.weights[name])
        else:
            assert not value.equal(first[name])


def test_cached_states_change_nothing(monkeypatch):
    _, job = jobs_of(small("pblm"))
    [remembering] = train(job)
    monkeypatch.setattr(frozen, "MAX_BYTES", 0)
    [forgetting] = train(job)
    torch.testing.assert_close(remembering.weights, forgetting.weights)
    assert remembering.curve[-1] == pytest.approx(forgetting.curve[-1])


def test_both_classifiers_share_their_pre_training():
    assert small("pblm").at_stage(1) == small("pblm", classifier="lstm").at_stage(1)


FOUR = Pivots(
    codes=np.arange(4),
    polarity=np.array([0, 1, 1, 0]),
    frequency=np.array([1, 2, 3, 4]),
    similarity=np.array([0.1, 0.9, 0.2, 0.8]),
)


@pytest.mark.parametrize(
    ("order", "halfway"),
    [
        ("information", [3, 4, 2, 1, 0]),
        ("frequency", [1, 2, 4, 3, 0]),
        ("similarity", [1, 3, 2, 4, 0]),
    ],
)
def test_refinement_gives_the_pivots_their_own_classes_in_order(order, halfway):
    method = small("pblm", rounds=3, order=order).at_stage(1)
    first, second, last = (pivot_classes(FOUR, method, n).tolist() for n in (1, 2, 3))
    assert (first, second, sorted(last)) == ([1, 2, 2, 1, 0], halfway, [0, 1, 2, 3, 4])


def test_a_released_pivot_starts_from_the_weights_of_its_polarity():
    _, second, _ = jobs_of(small("pblm", rounds=2))
    learner, _ = started(second)
    parent, polarity = second.members[0].parent.weights, choose_pivots(second, 8, 2).polarity
    assert len(parent["head.weight"]) == 3
    for name, value in learner.export().items():
        rows = [0, *(1 + polarity)] if name.startswith("head") else slice(None)
        assert value.equal(parent[name][rows])
