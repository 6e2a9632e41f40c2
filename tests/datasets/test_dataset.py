import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dgsweep.datasets.corpus import Review
from dgsweep.datasets.demo import demo_reviews
from dgsweep.datasets.splits import Shares, Split, split_domain
from dgsweep.datasets.words import split_words, word_tables
from dgsweep.errors import InputError
from tests.helpers import build_dataset


def reviews(domain, count=20):
    return [Review(domain, "ab"[n % 2], f"{domain} text {n}") for n in range(count)]


def test_two_thousand_reviews_split_as_in_the_paper_even_with_copies():
    ids = np.random.default_rng(0).integers(0, 8000, 2000)
    labels = np.arange(2000) % 2
    splits = split_domain(ids, labels, Shares())
    for label in (0, 1):
        assert np.bincount(splits[labels == label]).tolist() == [640, 160, 200]


@given(st.lists(st.tuples(st.integers(0, 30), st.integers(0, 2)), min_size=1), st.randoms())
def test_copies_stay_together_and_row_order_does_not_matter(rows, random):
    def split_by_id(rows):
        ids, labels = np.array(rows).T
        return set(zip(ids.tolist(), split_domain(ids, labels, Shares()).tolist(), strict=True))

    found = split_by_id(rows)
    assert len(found) == len({text for text, _ in rows})
    assert found == split_by_id(random.sample(rows, len(rows)))


def test_unlabelled_copies_of_labelled_texts_are_left_out():
    labelled = [*reviews("x"), Review("x", "a", "Don't buy it!", "A title")]
    unlabelled = [Review("x", None, "do n't buy it !"), Review("x", None, "something new")]
    dataset = build_dataset(labelled + unlabelled, Shares())
    kept = dataset.texts.filter(dataset.column("split") == Split.UNLABELLED)
    assert (kept.to_pylist(), (~dataset.kept).sum()) == (["something new"], 1)


def test_the_fingerprint_covers_texts_labels_and_splits():
    first, *rest = reviews("x")
    datasets = [
        build_dataset([first, *rest], Shares()),
        build_dataset([first._replace(label="b"), *rest], Shares()),
        build_dataset([first._replace(title="New"), *rest], Shares()),
        build_dataset([first, *rest], Shares(test=0)),
    ]
    assert len({dataset.fingerprint for dataset in datasets}) == 4
    assert build_dataset(reviews("x"), Shares()).fingerprint == datasets[0].fingerprint


def test_a_domain_too_small_to_split_is_refused():
    with pytest.raises(InputError, match="'y' has 2 labelled rows"):
        build_dataset(reviews("x") + reviews("y", 2), Shares())


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("I DON’T like it's size!", ["i", "do", "n't", "like", "it", "'s", "size"]),
        ("très 'bien'", ["très", "bien"]),
        ("很好ok", ["很", "好", "ok"]),
        ("बहुत अच्छा", ["बहुत", "अच्छा"]),
    ],
)
def test_words(text, words):
    assert split_words(text) == words


def test_word_ids_spell_the_texts_and_survive_the_cache():
    dataset = build_dataset([*reviews("x"), Review("x", "a", "!!!")], Shares())
    for _ in range(2):
        tokens, words = word_tables(dataset)
        spelt = [words.take(ids).to_pylist() for ids in tokens["tokens"].to_pylist()]
        assert spelt == [split_words(text) or [""] for text in dataset.texts.to_pylist()]


def test_the_demo_is_seeded_and_has_words_that_flip_between_domains():
    demo = list(demo_reviews(4, 400, 2))
    assert demo == list(demo_reviews(4, 400, 2))

    def praise(word, domain):
        found = [
            r.label == "positive" for r in demo if r.domain == domain and word in r.body.split()
        ]
        return np.mean(found)

    by_domain = [
        praise("unpredictable", name) for name in ("books", "dvd", "electronics", "kitchen")
    ]
    assert min(by_domain) < 0.25 < 0.75 < max(by_domain)
