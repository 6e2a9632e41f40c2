"""Everything that a sweep's trainers read, made no sooner than it is needed."""

import copy
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
import pyarrow as pa

from dgsweep.datasets.dataset import Dataset
from dgsweep.datasets.downloads import Download
from dgsweep.datasets.models import MULTILINGUAL, Model, ModelFacts
from dgsweep.datasets.splits import Shares
from dgsweep.datasets.suite import Suite
from dgsweep.datasets.vectors import Vectors, matrix_of
from dgsweep.datasets.words import WORDS_VERSION, byte_table, word_tables
from dgsweep.errors import InputError, SettingError
from dgsweep.hashing import digest
from dgsweep_trainers.architectures.settings import Encoder
from dgsweep_trainers.examples import PAD
from dgsweep_trainers.settings import (
    ArchitectureSettings,
    Component,
    PromptingMethod,
    TrainSettings,
)

ROWS, WORD_TOKENS, VOCABULARY, VECTORS, BYTES = "rows", "words", "vocabulary", "vectors", "bytes"
_TEXTS_SAMPLED = 5000
_LEAST_COVERAGE = 0.5


@dataclass(frozen=True)
class Reading:
    """What the stages of one architecture read."""

    architecture: ArchitectureSettings
    # Names all of it, for the stages' keys.
    identity: str
    # The token table, then any others.
    tables: tuple[str, ...]
    model: ModelFacts | None = None


class Inputs:
    """The tables and models of one sweep.

    With `offline`, whatever would need a download is left unread, and gets a stand-in name.
    """

    def __init__(
        self,
        suite: Suite,
        shares: Shares,
        vectors: str,
        offline: bool = False,
        commits: Mapping[tuple[str, str | None], str] | None = None,
    ) -> None:
        self.suite, self.vectors = suite, Vectors(vectors)
        self._shares = shares
        self.readable = not (offline and any(file.needs_network for file in suite.downloads()))
        self._offline = offline
        pins = commits or {}
        self._model = cache(
            lambda name, revision, trust: Model(name, pins.get((name, revision), revision), trust)
        )
        self._tables: dict[str, pa.Table] = {}
        self._tokenizers: dict[str, Model] = {}
        self._makers: dict[str, Callable[[], pa.Table]] = {
            ROWS: lambda: self.dataset.rows,
            WORD_TOKENS: lambda: self._words[0],
            VOCABULARY: lambda: pa.table({"word": self._words[1]}),
            VECTORS: lambda: self.vectors.table(self._words[1]),
            BYTES: lambda: byte_table(self.dataset.texts),
        }

    @cached_property
    def dataset(self) -> Dataset:
        return self.suite.dataset(self._shares)

    @property
    def vectors_mark(self) -> str:
        """Says which file the vectors come from, and what it has for the words of this data."""
        return " ".join([*self.vectors.digests.values(), self._vectors_identity])

    def named_as(self, fingerprint: str, vectors_mark: str) -> "Inputs":
        """Returns a copy that gives stages the keys that they had with another data set.

        `fingerprint` and `vectors_mark` are those that the earlier sweep recorded.
        """
        other = copy.copy(self)
        if fingerprint != self._fingerprint:
            other._fingerprint = fingerprint
            if not self.vectors.size:
                file, _, identity = vectors_mark.partition(" ")
                other._vectors_identity = identity if file in self.vectors.digests.values() else ""
        return other

    def model(self, encoder: Encoder) -> Model:
        return self._model(encoder.model, encoder.revision, encoder.trust_remote_code)

    def language_model(self, method: PromptingMethod) -> tuple[PromptingMethod, str, int]:
        """The method with its model pinned, and a local model's identity and size in bytes."""
        model = None if method.url else self._model(method.model, method.revision, False)
        if model is None or (self._offline and model.needs_network):
            return method, method.model, 0
        model.check_it_writes()
        return method.model_copy(update={"revision": model.commit}), model.identity, model.bytes

    def pending_downloads(self, components: Iterable[Component]) -> list[Download]:
        files = [file for file in self.suite.downloads() if file.needs_network]
        for each in components:
            if isinstance(each, Encoder) or (isinstance(each, PromptingMethod) and not each.url):
                model = self._model(each.model, each.revision, False)
                files += [model.download()] if model.needs_network else []
            elif isinstance(each, ArchitectureSettings) and each.reads == "vectors":
                files += [file for file in self.vectors.downloads() if file.needs_network]
        return list(dict.fromkeys(files))

    def reading(self, architecture: ArchitectureSettings, train: TrainSettings) -> Reading:
        """Returns what the architecture's stages read, after checking that it can work on it."""
        fingerprint = self._fingerprint
        if isinstance(architecture, Encoder):
            return self._encoder_reading(architecture, train.max_tokens, fingerprint)
        if not self.readable:
            return Reading(architecture, "not downloaded", ())
        if architecture.reads == "text":
            return Reading(architecture, digest(fingerprint), (BYTES,))
        if architecture.reads == "words":
            tables = (WORD_TOKENS, VOCABULARY)
            return Reading(architecture, digest(fingerprint, WORDS_VERSION), tables)
        size = self._vector_size
        try:
            architecture.check_vectors(size)
        except ValueError as error:
            raise SettingError(["vectors"], str(error)) from error
        identity = digest(fingerprint, WORDS_VERSION, self._vectors_identity)
        return Reading(architecture, identity, (WORD_TOKENS, VOCABULARY, VECTORS))

    def coverage(self, name: str) -> list[float]:
        """For each domain, the share of its text that the vectors, or a tokenizer's table, know."""
        if name != VECTORS:
            return self._tokenizers[name].coverage(self.dataset)
        known = np.count_nonzero(matrix_of(self.table(VECTORS)), axis=1) > 0
        tokens, domain = self.table(WORD_TOKENS)["tokens"].chunk(0), self.dataset.column("domain")
        rows = (np.flatnonzero(domain == n) for n in range(len(self.dataset.domains)))
        samples = (tokens.take(own[:: len(own) // _TEXTS_SAMPLED + 1]).flatten() for own in rows)
        return [float(known[words.to_numpy()].mean()) if len(words) else 1.0 for words in samples]

    def check_coverage(self, names: Iterable[str]) -> None:
        """Refuses vectors and tokenizers that miss most of a domain's text."""
        for name in names:
            if name != VECTORS and name not in self._tokenizers:
                continue
            share, domain = min(zip(self.coverage(name), self.dataset.domains, strict=True))
            if share >= _LEAST_COVERAGE:
                continue
            if name == VECTORS and not self._has_words(domain):
                raise InputError(
                    f"no text of {domain} has a word, and punctuation is not read; check that the"
                    " text column is the right one"
                )
            if name == VECTORS:
                raise InputError(
                    f"only {share:.0%} of the words of {domain} have a vector in"
                    f" {self.vectors.source}. Use vectors for its language, or `vectors: random`."
                )
            raise InputError(
                f"the tokenizer of {self._tokenizers[name].name} knows only {share:.0%} of the"
                f" letters of {domain}. Use a model for its language, such as {MULTILINGUAL}."
            )

    def table(self, name: str) -> pa.Table:
        if name not in self._tables:
            self._tables[name] = self._makers[name]()
        return self._tables[name]

    def _has_words(self, domain: str) -> bool:
        rows = np.flatnonzero(self.dataset.column("domain") == self.dataset.domains.index(domain))
        tokens = self.table(WORD_TOKENS)["tokens"].chunk(0).take(rows).flatten()
        return bool((tokens.to_numpy() != PAD).any())

    def _encoder_reading(
        self, encoder: Encoder, max_tokens: int, fingerprint: str | None
    ) -> Reading:
        model = self.model(encoder)
        if self._offline and model.needs_network:
            return Reading(encoder, f"{model.name}, not downloaded", ())
        model.check_length(max_tokens)
        name = f"tokens of {model.identity} up to {max_tokens}"
        self._makers[name] = lambda: model.tokens(self.dataset, max_tokens)
        self._tokenizers[name] = model
        identity = digest(fingerprint, model.identity)
        return Reading(model.pinned(encoder), identity, (name,), model.facts)

    @cached_property
    def _fingerprint(self) -> str | None:
        return self.dataset.fingerprint if self.readable else None

    @cached_property
    def _words(self) -> tuple[pa.Table, pa.Array]:
        return word_tables(self.dataset)

    @cached_property
    def _vector_size(self) -> int:
        return self.vectors.size or matrix_of(self.table(VECTORS)).shape[1]

    @cached_property
    def _vectors_identity(self) -> str:
        if self.vectors.size:
            return f"{self.vectors.source.split('-')[0]}-{self.vectors.size}"
        return digest(matrix_of(self.table(VECTORS)).data)
