"""Everything that a sweep's trainers read, made no sooner than it is needed."""

from collections.abc import Iterable
from functools import cached_property

import pyarrow as pa

from dgsweep.datasets.dataset import Dataset, build_dataset
from dgsweep.datasets.downloads import Download
from dgsweep.datasets.splits import Shares
from dgsweep.datasets.suites import Suite
from dgsweep.datasets.vectors import Vectors, matrix_of
from dgsweep.datasets.words import WORDS_VERSION, word_tables
from dgsweep.errors import SettingError
from dgsweep.hashing import digest
from dgsweep_trainers.architectures.settings import Transformer
from dgsweep_trainers.settings import ArchitectureSettings, TrainSettings

ROWS, WORD_TOKENS, VECTORS = "rows", "words", "vectors"


class Inputs:
    """With `offline`, whatever would need a download is left unread and gets a stand-in name."""

    def __init__(self, suite: Suite, shares: Shares, vectors: str, offline: bool = False) -> None:
        self.suite, self.vectors = suite, Vectors(vectors)
        self._shares = shares
        self.readable = not (offline and any(file.needs_network for file in suite.downloads()))
        self._tables: dict[str, pa.Table] = {}

    @cached_property
    def dataset(self) -> Dataset:
        return build_dataset(self.suite.read(), self._shares)

    def pending_downloads(self, architectures: Iterable[ArchitectureSettings]) -> list[Download]:
        files = [*self.suite.downloads(), *self.vectors.downloads()]
        return [file for file in files if file.needs_network]

    def identity(self, architecture: ArchitectureSettings, train: TrainSettings) -> str:
        """Names all that a stage of this architecture reads, for the stage's key."""
        if not self.readable:
            return "not downloaded"
        if isinstance(architecture, Transformer) and self._vector_size % architecture.heads:
            raise SettingError(
                ["vectors"],
                f"te's {architecture.heads} heads must divide the size of the word vectors,"
                f" {self._vector_size}; set its `heads`",
            )
        return digest(self.dataset.fingerprint, WORDS_VERSION, self._vectors_identity)

    def table_names(
        self, architecture: ArchitectureSettings, train: TrainSettings
    ) -> tuple[str, ...]:
        """The token table that a stage reads, then any others."""
        return (WORD_TOKENS, VECTORS)

    def table(self, name: str) -> pa.Table:
        if name not in self._tables:
            self._tables[name] = self._make(name)
        return self._tables[name]

    def _make(self, name: str) -> pa.Table:
        if name == ROWS:
            return self.dataset.rows
        tokens, words = word_tables(self.dataset)
        return tokens if name == WORD_TOKENS else self.vectors.table(words)

    @cached_property
    def _vector_size(self) -> int:
        return self.vectors.size or matrix_of(self.table(VECTORS)).shape[1]

    @cached_property
    def _vectors_identity(self) -> str:
        if self.vectors.size:
            return f"{self.vectors.source.split('-')[0]}-{self.vectors.size}"
        return digest(matrix_of(self.table(VECTORS)).data)
