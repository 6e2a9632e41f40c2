"""The text that a method may read, and its commonest words."""

import numpy as np

from dgsweep_trainers.examples import Texts, starts_of
from dgsweep_trainers.job import Job


def joined(*parts: Texts | None) -> Texts:
    """Copies all the texts, in order, into one array with no tokens between them."""
    present = [part for part in parts if part is not None]
    lengths = np.concatenate([part.lengths.ravel() for part in present])
    return Texts(np.concatenate([part.packed() for part in present]), starts_of(lengths), lengths)


def source_text(job: Job) -> Texts:
    return joined(job.train.texts, job.source_text)


def all_text(job: Job) -> Texts:
    """Returns the source's texts, labelled ones first, and then any of the target's."""
    return joined(job.train.texts, job.source_text, job.unlabelled)


def commonest(tokens: np.ndarray, limit: int) -> np.ndarray:
    """Returns the sorted ids of the most frequent words. Ties go to the first in the alphabet."""
    ids, counts = np.unique(tokens, return_counts=True)
    return np.sort(ids[np.argsort(-counts, kind="stable")[:limit]]).astype(np.int64)
