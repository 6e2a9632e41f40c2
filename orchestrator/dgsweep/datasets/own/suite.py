"""A user's own files, as a suite."""

from functools import cached_property
from pathlib import Path

import pyarrow as pa

from dgsweep.datasets.cache import cached_table, file_digests
from dgsweep.datasets.corpus import Corpus
from dgsweep.datasets.dataset import Dataset, build_dataset
from dgsweep.datasets.own.locating import data_files
from dgsweep.datasets.own.reading import read_corpus
from dgsweep.datasets.own.settings import DataSettings
from dgsweep.datasets.splits import Shares
from dgsweep.datasets.suite import Suite
from dgsweep.hashing import digest
from dgsweep.wording import shown_name

# Raise it when the same files would be read or split differently.
_READER_VERSION = 3


class OwnData(Suite, DataSettings):
    name = "own"

    def describe(self) -> str:
        return f"{self.corpus.class_counts().sum():,} labelled rows of {shown_name(self.path)}"

    def domain_names(self) -> tuple[str, ...]:
        counts = self.corpus.class_counts().sum(axis=1)
        return tuple(name for name, n in zip(self.corpus.domains, counts, strict=True) if n)

    def dataset(self, shares: Shares) -> Dataset:
        name = digest(self._key, list(self._digests.values()), shares.model_dump())
        rows = cached_table(name, lambda: build_dataset(self.corpus, shares).to_table())
        return Dataset.from_table(self.corpus, rows)

    @cached_property
    def corpus(self) -> Corpus:
        def read() -> pa.Table:
            return read_corpus(self, *self.files).to_table()

        return Corpus.from_table(cached_table(self._key, read, self._digests))

    @cached_property
    def files(self) -> tuple[list[Path], list[Path]]:
        """The files that are read, and those beside them that are not data."""
        return data_files(self.path)

    @cached_property
    def _digests(self) -> dict[Path, str]:
        return file_digests(self.files[0])

    @cached_property
    def _key(self) -> str:
        names = [list(map(str, files)) for files in self.files]
        return digest("own", _READER_VERSION, self.model_dump(), names)
