"""Splits that depend on a domain's own rows alone: not on the seed, nor on any other domain."""

import hashlib
import itertools
from collections import Counter
from enum import IntEnum
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field, model_validator

from dgsweep_trainers.settings import Settings


class Split(IntEnum):
    TRAIN = 0
    VALIDATION = 1
    TEST = 2
    UNLABELLED = 3


class Shares(Settings):
    """The defaults are the SDA paper's 1,280 / 320 / 400."""

    validation: float = Field(0.16, gt=0, lt=1)
    test: float = Field(0.2, ge=0, lt=1)

    @model_validator(mode="after")
    def _leave_training_rows(self) -> Self:
        if self.validation + self.test >= 1:
            raise ValueError("validation and test together must be less than 1")
        return self


def text_ids(texts: pa.Array) -> np.ndarray:
    """A number that copies of a text share, whatever their case, spacing and punctuation."""
    letters = pc.replace_substring_regex(pc.utf8_lower(texts), r"[^\pL\pM\pN]+", "")
    keys = pc.if_else(pc.equal(letters, ""), texts, letters).cast(pa.large_binary())
    hashes = b"".join(hashlib.blake2b(key, digest_size=8).digest() for key in keys.to_pylist())
    return np.frombuffer(hashes, dtype="<i8")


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
        wanted = [label_of[row] for row in rows]
        for split, left in room.items():
            if all(left[label] >= wanted.count(label) for label in set(wanted)):
                splits[rows] = split
                for label in wanted:
                    left[label] -= 1
                break
    return splits
