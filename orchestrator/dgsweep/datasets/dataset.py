"""A data set: texts with a domain, a label and a split."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from dgsweep.datasets.splits import Shares, Split, split_domain, text_ids
from dgsweep.errors import InputError
from dgsweep.hashing import digest

NO_LABEL = -1


class Review(NamedTuple):
    domain: str
    label: str | None
    body: str
    title: str = ""


@dataclass(frozen=True)
class Dataset:
    domains: tuple[str, ...]
    labels: tuple[str, ...]
    # Columns: domain, label, split and text_id, all integers.
    rows: pa.Table
    texts: pa.Array
    fingerprint: str
    # Unlabelled texts left out because they are copies of labelled ones.
    unlabelled_copies: int = 0

    def column(self, name: str) -> np.ndarray:
        return self.rows[name].to_numpy()


def build_dataset(reviews: Iterable[Review], shares: Shares) -> Dataset:
    reviews = list(reviews)
    domains = tuple(dict.fromkeys(review.domain for review in reviews))
    labels = tuple(sorted({review.label for review in reviews if review.label is not None}))
    label_numbers = {None: NO_LABEL} | {name: number for number, name in enumerate(labels)}
    domain_numbers = {name: number for number, name in enumerate(domains)}
    domain = np.array([domain_numbers[review.domain] for review in reviews], dtype=np.int32)
    label = np.array([label_numbers[review.label] for review in reviews], dtype=np.int32)
    # Collections differ in whether they keep titles, so copies are found by their bodies.
    ids = text_ids(pa.array([r.body or r.title for r in reviews], pa.large_string()))

    split = np.full(len(reviews), Split.UNLABELLED, dtype=np.int8)
    for number, name in enumerate(domains):
        own = (domain == number) & (label != NO_LABEL)
        split[own] = split_domain(ids[own], label[own], shares)
        if not {Split.TRAIN, Split.VALIDATION} <= set(split[own].tolist()):
            raise InputError(
                f"the domain {name!r} has {own.sum()} labelled rows, too few to split into"
                " training and validation; add rows or change `split`"
            )

    # Any labelled row may be scored, so none may also be read as unlabelled text.
    kept = (label != NO_LABEL) | ~np.isin(ids, ids[label != NO_LABEL])
    columns: dict[str, Any] = {"domain": domain, "label": label, "split": split, "text_id": ids}
    columns = {name: values[kept] for name, values in columns.items()}
    whole = [f"{r.title}\n{r.body}" if r.title else r.body for r in reviews]
    texts = pa.array([text for text, keep in zip(whole, kept, strict=True) if keep], "large_string")
    content = [memoryview(part) for part in (*columns.values(), *texts.buffers()[1:])]
    fingerprint = digest(domains, labels, *content)
    return Dataset(domains, labels, pa.table(columns), texts, fingerprint, int((~kept).sum()))
