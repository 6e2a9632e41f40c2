"""A data set: a corpus with each row's split, and a fingerprint of both."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dgsweep.datasets.corpus import NO_LABEL, Corpus
from dgsweep.datasets.splits import Shares, Split, related_ids, split_domain
from dgsweep.errors import InputError
from dgsweep.hashing import digest
from dgsweep.wording import setting_option

_SHORTEST_LINK = 30


@dataclass(frozen=True)
class Dataset:
    corpus: Corpus
    # The corpus's rows that are kept: all but unlabelled relations of rows that may be scored.
    kept: np.ndarray
    # Integer columns: domain, label, split, text_id and, if the data has groups, group_id.
    rows: pa.Table
    fingerprint: str

    @property
    def domains(self) -> tuple[str, ...]:
        return self.corpus.domains

    @property
    def labels(self) -> tuple[str, ...]:
        return self.corpus.labels

    @cached_property
    def texts(self) -> pa.Array:
        return _texts_kept(self.corpus, self.kept)

    def column(self, name: str) -> np.ndarray:
        return self.rows[name].to_numpy()

    def to_table(self) -> pa.Table:
        table = self.rows.append_column("place", [np.flatnonzero(self.kept)])
        return table.replace_schema_metadata({"fingerprint": self.fingerprint})

    @classmethod
    def from_table(cls, corpus: Corpus, table: pa.Table) -> "Dataset":
        kept = np.zeros(len(corpus.label), bool)
        kept[table["place"].to_numpy()] = True
        rows = table.drop_columns("place").replace_schema_metadata()
        return cls(corpus, kept, rows, table.schema.metadata[b"fingerprint"].decode())


def build_dataset(corpus: Corpus, shares: Shares) -> Dataset:
    domain, label, ids = corpus.domain, corpus.label, corpus.text_id
    labelled = label != NO_LABEL
    split = np.full(len(label), Split.UNLABELLED, dtype=np.int8)
    columns = {"domain": domain, "label": label, "split": split, "text_id": ids}
    # Any labelled row may be scored, so none may also be read as unlabelled text.
    kept = labelled | ~np.isin(ids, ids[labelled])
    if corpus.group is None:
        for number in range(len(corpus.domains)):
            own = (domain == number) & labelled
            split[own] = split_domain(ids[own], label[own], shares)
    else:
        groups = columns["group_id"] = related_ids(_linking_ids(corpus), corpus.group)
        # Not by label: a group that spans domains would tie the sources' split to the target's.
        split[labelled] = split_domain(groups[labelled], domain[labelled], shares)
        in_domain = groups ^ domain
        is_held_out = np.isin(groups, groups[labelled & (split != Split.TRAIN)])
        kept &= labelled | ~(is_held_out | np.isin(in_domain, in_domain[labelled]))
    _check_sizes(corpus, split)

    columns = {name: values[kept] for name, values in columns.items()}
    texts = _texts_kept(corpus, kept)
    offsets = np.frombuffer(texts.buffers()[1], np.int64, len(texts) + 1)
    content: list[Any] = [*columns.values(), offsets, texts.buffers()[2][: offsets[-1]]]
    names = [name.lower() for name in corpus.labels]
    fingerprint = digest(corpus.domains, names, *(memoryview(part) for part in content))
    return Dataset(corpus, kept, pa.table(columns), fingerprint)


def _texts_kept(corpus: Corpus, kept: np.ndarray) -> pa.Array:
    return corpus.texts if kept.all() else corpus.texts.filter(kept)


def _linking_ids(corpus: Corpus) -> np.ndarray:
    """Returns text ids by which copies link groups. A short text such as "Great!" links none."""
    assert corpus.group is not None
    is_short = pc.binary_length(corpus.texts).to_numpy() < _SHORTEST_LINK
    return corpus.text_id + is_short * (corpus.group + 1)


def _check_sizes(corpus: Corpus, split: np.ndarray) -> None:
    cells = np.bincount(corpus.domain * len(Split) + split, None, len(corpus.domains) * len(Split))
    for name, counts in zip(corpus.domains, cells.reshape(-1, len(Split)), strict=True):
        labelled = counts.sum() - counts[Split.UNLABELLED]
        if labelled and not (counts[Split.TRAIN] and counts[Split.VALIDATION]):
            kind = (
                "different texts"
                if corpus.group is None
                else "groups (those that share a text are one)"
            )
            remedy = (
                f", leave it out with {setting_option('exclude', name)}" if corpus.columns else ""
            )
            raise InputError(
                f"the domain {name!r} has {labelled:,} labelled rows, with too few {kind} to split"
                f" into training and validation; add rows{remedy} or change `split`"
            )
