"""Splits that never depend on the seed, nor on any other domain unless groups span domains."""

import hashlib
import itertools
from collections import Counter
from enum import IntEnum
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field, model_validator

from dgsweep.datasets.pieces import blocks
from dgsweep_trainers.settings import Settings

_LOWER_CASE = bytes(range(256)).lower()
_ASCII_MARKS = bytes(code for code in range(128) if not chr(code).isalnum())


class Split(IntEnum):
    TRAIN = 0
    VALIDATION = 1
    TEST = 2
    UNLABELLED = 3


class Shares(Settings):
    """The shares of each domain that are held out. The defaults are the SDA paper's."""

    validation: float = Field(0.16, gt=0, lt=1)
    test: float = Field(0.2, ge=0, lt=1)

    @model_validator(mode="after")
    def _leave_training_rows(self) -> Self:
        if self.validation + self.test >= 1:
            raise ValueError("validation and test together must be less than 1")
        return self


def text_ids(texts: pa.Array) -> np.ndarray:
    """A number that copies of a text share, whatever their case, spacing and punctuation."""
    hashes = bytearray()
    for block in blocks(texts):
        originals = block.cast(pa.large_binary()).to_pylist()
        # Bytes deal with ASCII many times faster than the pattern that other scripts need.
        keys = [text.translate(_LOWER_CASE, _ASCII_MARKS) for text in originals]
        others = [at for at, key in enumerate(keys) if not key.isascii()]
        rest = pc.utf8_lower(pa.array([keys[at] for at in others], pa.large_string()))
        letters = pc.replace_substring_regex(rest, r"[^\pL\pM\pN]+", "").cast(pa.large_binary())
        for at, key in zip(others, letters.to_pylist(), strict=True):
            keys[at] = key
        for key, text in zip(keys, originals, strict=True):
            hashes += hashlib.blake2b(key or text, digest_size=8).digest()
    return np.frombuffer(hashes, dtype="<i8")


def related_ids(ids: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """A number shared by all rows that groups and copies link, however indirectly."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    distinct, texts = np.unique(ids, return_inverse=True)
    grouped, size = groups >= 0, len(distinct) + groups.max() + 1
    ends = (texts[grouped], len(distinct) + groups[grouped])
    links = coo_array((np.ones(grouped.sum(), bool), ends), shape=(size, size))
    family = connected_components(links, directed=False)[1][: len(distinct)]
    # The least id of many is small, and splits are dealt in order of id; its other end is fair.
    least = distinct[np.unique(family, return_index=True)[1]].byteswap()
    return least[np.unique(family, return_inverse=True)[1]][texts]


def split_domain(ids: np.ndarray, labels: np.ndarray, shares: Shares) -> np.ndarray:
    """Deals each label's rows out in order of text id, keeping copies of a text together."""
    sizes = Counter(labels.tolist())
    room = {
        split: {label: round(share * size) for label, size in sizes.items()}
        for split, share in ((Split.VALIDATION, shares.validation), (Split.TEST, shares.test))
    }
    splits = np.full(len(ids), Split.TRAIN, dtype=np.int8)
    id_of, label_of = ids.tolist(), labels.tolist()
    for _, copies in itertools.groupby(np.argsort(ids).tolist(), key=id_of.__getitem__):
        rows = list(copies)
        wanted = Counter(label_of[row] for row in rows)
        for split, left in room.items():
            if all(left[label] >= count for label, count in wanted.items()):
                splits[rows] = split
                for label, count in wanted.items():
                    left[label] -= count
                break
    return splits
