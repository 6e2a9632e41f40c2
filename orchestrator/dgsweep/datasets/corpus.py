"""Texts with a domain and a label, as columns: what any suite reads, before it is split."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from dgsweep.datasets.splits import text_ids

NO_LABEL = -1
# The line numbers of the rows left out, by reason and by file.
LeftOut = dict[str, dict[str, list[int]]]


class Review(NamedTuple):
    domain: str
    label: str | None
    body: str
    title: str = ""


@dataclass(frozen=True, kw_only=True)
class Corpus:
    domains: tuple[str, ...]
    labels: tuple[str, ...]
    domain: np.ndarray
    label: np.ndarray
    texts: pa.Array
    text_id: np.ndarray
    # Related rows share a number; a row with −1 has no relations.
    group: np.ndarray | None = None

    # Of users' own files: the columns read, what else was worked out, and where each row stands.
    columns: dict[str, str | list[str]] = field(default_factory=dict)
    remarks: tuple[str, ...] = ()
    left_out: LeftOut = field(default_factory=dict)
    origins: tuple[str, ...] = ()
    origin: np.ndarray | None = None
    line: np.ndarray | None = None

    @classmethod
    def of(cls, reviews: Iterable[Review]) -> "Corpus":
        reviews = list(reviews)
        domains = tuple(dict.fromkeys(review.domain for review in reviews))
        labels = tuple(sorted({review.label for review in reviews if review.label is not None}))
        label_numbers = {None: NO_LABEL} | {name: number for number, name in enumerate(labels)}
        domain_numbers = {name: number for number, name in enumerate(domains)}
        whole = [f"{r.title}\n{r.body}" if r.title else r.body for r in reviews]
        return cls(
            domains=domains,
            labels=labels,
            domain=np.array([domain_numbers[review.domain] for review in reviews], np.int32),
            label=np.array([label_numbers[review.label] for review in reviews], np.int32),
            texts=pa.array(whole, pa.large_string()),
            # Collections differ in whether they keep titles, so copies are found by their bodies.
            text_id=text_ids(pa.array([r.body or r.title for r in reviews], pa.large_string())),
        )

    def class_counts(self) -> np.ndarray:
        """Labelled rows as [domain, class]."""
        labelled, shape = self.label != NO_LABEL, (len(self.domains), len(self.labels))
        cells = self.domain[labelled] * shape[1] + self.label[labelled]
        return np.bincount(cells, minlength=shape[0] * shape[1]).reshape(shape)

    def sample(self, domain: int, count: int) -> list[str]:
        """Returns up to `count` of a domain's texts, evenly spaced."""
        rows = np.flatnonzero(self.domain == domain)
        return self.texts.take(rows[:: -(-len(rows) // count)]).to_pylist()

    def to_table(self) -> pa.Table:
        values = {each.name: getattr(self, each.name) for each in fields(self)}
        columns = {n: v for n, v in values.items() if isinstance(v, np.ndarray | pa.Array)}
        metadata = {name: value for name, value in values.items() if name not in columns}
        return pa.table(columns, metadata={"about": json.dumps(metadata)})

    @classmethod
    def from_table(cls, table: pa.Table) -> "Corpus":
        metadata = json.loads(table.schema.metadata[b"about"])
        values: dict[str, Any] = {
            name: tuple(value) if isinstance(value, list) else value
            for name, value in metadata.items()
        }
        values |= {name: table[name].to_numpy() for name in table.column_names if name != "texts"}
        return cls(**values, texts=table["texts"].chunk(0))
