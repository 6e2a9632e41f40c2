"""What a corpus is like, as far as a sweep's defaults depend on it."""

from dataclasses import dataclass

import numpy as np

from dgsweep.datasets.corpus import Corpus
from dgsweep.datasets.words import split_words

# Common in English, and rare in other languages.
_ENGLISH = frozenset(
    """the and this that with not you are have but it my very they be from can n't what how when
    would there too our your""".split()  # noqa: SIM905
)
_TEXTS_SAMPLED = 2000
_CHARACTERS_READ = 20_000
_LEAST_ENGLISH_SHARE = 0.08
_LONG_ENOUGH_TO_TELL = 15
_IMBALANCE = 2
_COVERED = 0.9


@dataclass(frozen=True)
class Traits:
    is_english: bool
    is_imbalanced: bool
    # The length in words that covers most texts, and the mean within that.
    words: int
    mean_words: float
    # Labelled rows, for each domain that has any.
    sizes: dict[str, int]


def traits_of(corpus: Corpus) -> Traits:
    counts, each = corpus.class_counts(), max(20, _TEXTS_SAMPLED // len(corpus.domains))
    samples = [
        [split_words(text[:_CHARACTERS_READ]) for text in corpus.sample(number, each)]
        for number in range(len(corpus.domains))
    ]
    lengths = np.array([len(words) for sample in samples for words in sample])
    words = max(1, int(np.quantile(lengths, _COVERED)))
    ratios = [row.max() / row[row > 0].min() for row in (counts.sum(0), *counts) if row.any()]
    return Traits(
        is_english=all(map(_is_english, samples)),
        is_imbalanced=bool(max(ratios[0], np.median(ratios[1:])) > _IMBALANCE),
        words=words,
        mean_words=float(np.minimum(lengths, words).mean()),
        sizes={name: int(n) for name, n in zip(corpus.domains, counts.sum(1), strict=True) if n},
    )


def _is_english(texts: list[list[str]]) -> bool:
    """Says whether the texts are plainly English. A multilingual model serves in any doubt."""
    words = [word for text in texts for word in text]
    hits = [sum(word in _ENGLISH for word in text) for text in texts]
    foreign = [
        not found and (len(text) >= _LONG_ENOUGH_TO_TELL or not "".join(text).isascii())
        for text, found in zip(texts, hits, strict=True)
    ]
    return sum(hits) >= _LEAST_ENGLISH_SHARE * len(words) and sum(foreign) <= 0.1 * len(foreign)
