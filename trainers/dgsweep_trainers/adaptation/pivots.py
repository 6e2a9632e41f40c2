"""Pivots: the words and word pairs that tell the source's label and are common in both domains."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.special import xlogy

from dgsweep_trainers.adaptation.corpus import source_text
from dgsweep_trainers.examples import Texts
from dgsweep_trainers.job import Job

NONE = -1
_MIN_LABELLED_TEXTS = 5
# A word's code is its id. A pair's has the second id in the low bits, and the first + 1 above.
_ID_BITS = 32


@dataclass(frozen=True)
class Pivots:
    """The chosen pivots, most informative first. Each array has one value per pivot.

    Attributes:
        codes: The code of the word or pair.
        polarity: The commonest class among the labelled texts that have the pivot.
        frequency: How many texts of the two domains have it.
        similarity: The smaller of the shares of each domain's texts that have it, over the larger.
    """

    codes: np.ndarray
    polarity: np.ndarray
    frequency: np.ndarray
    similarity: np.ndarray


def choose_pivots(job: Job, limit: int, min_texts: int) -> Pivots:
    assert job.unlabelled is not None
    labelled, domains = job.train.texts, (source_text(job), job.unlabelled)
    codes = np.setdiff1d(np.concatenate(ngrams(labelled)), [NONE])
    by_class = _presence(labelled, codes).T @ np.eye(job.classes)[job.train.labels]
    by_domain = np.stack([_presence(texts, codes).sum(axis=0) for texts in domains], axis=1)
    is_rankable = by_class.sum(axis=1) >= min(_MIN_LABELLED_TEXTS, min_texts)
    common = np.flatnonzero(is_rankable & (by_domain.min(axis=1) >= min_texts))
    if not len(common):
        raise ValueError(f"no word is in {min_texts} texts of each domain; lower `min_texts`")
    sizes = np.bincount(job.train.labels, minlength=job.classes)
    best = common[np.argsort(-mutual_information(by_class[common], sizes), kind="stable")[:limit]]
    shares = by_domain[best] / [len(texts) for texts in domains]
    return Pivots(
        codes[best],
        polarity=by_class[best].argmax(axis=1),
        frequency=by_domain[best].sum(axis=1),
        similarity=shares.min(axis=1) / shares.max(axis=1),
    )


def mutual_information(by_class: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Returns each feature's information about the label, from its counts of texts by class."""
    joint = np.stack([by_class, sizes - by_class], axis=1) / sizes.sum()
    independent = joint.sum(axis=1, keepdims=True) * joint.sum(axis=2, keepdims=True)
    return (xlogy(joint, joint) - xlogy(joint, independent)).sum(axis=(1, 2))


def next_pivots(texts: Texts, codes: np.ndarray) -> np.ndarray:
    """Returns, for each token, the index of the pivot that starts at the next one, or NONE.

    A pair beats its first word, and a word that ends a pivot pair is not predicted again.
    """
    words, pairs = (_numbers(found, codes) for found in ngrams(texts))
    next_word, next_pair = np.roll(words, -1), np.roll(pairs, -1)
    coming = np.where(next_pair != NONE, next_pair, np.where(pairs == NONE, next_word, NONE))
    coming[np.cumsum(texts.lengths) - 1] = NONE
    return coming


def ngrams(texts: Texts) -> tuple[np.ndarray, np.ndarray]:
    """Returns the codes of the word and of the pair that start at each token."""
    words = texts.packed().astype(np.int64)
    pairs = (words + 1) << _ID_BITS | np.roll(words, -1)
    pairs[np.cumsum(texts.lengths) - 1] = NONE
    return words, pairs


def words_of(codes: np.ndarray) -> np.ndarray:
    first, last = np.divmod(codes, 1 << _ID_BITS)
    return np.union1d(first[first > 0] - 1, last)


def _numbers(found: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """Returns the index in `codes` of each of `found`, or NONE."""
    order = np.argsort(codes)
    nearest = order.take(np.searchsorted(codes[order], found), mode="clip")
    return np.where(codes[nearest] == found, nearest, NONE)


def _presence(texts: Texts, codes: np.ndarray) -> sparse.csr_array:
    """Returns whether each text has each code, [texts, codes]."""
    columns = _numbers(np.concatenate(ngrams(texts)), codes)
    rows = np.tile(np.repeat(np.arange(len(texts)), texts.lengths), 2)
    hits = columns != NONE
    return sparse.csr_array((hits[hits], (rows[hits], columns[hits])), (len(texts), len(codes)))
