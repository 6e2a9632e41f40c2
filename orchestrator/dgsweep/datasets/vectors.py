"""The initial vector of each word, which depends on that word alone."""

import hashlib
import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import IO

import numpy as np
import pyarrow as pa

from dgsweep.datasets.cache import cached_table, file_digests
from dgsweep.datasets.downloads import Download
from dgsweep.datasets.opening import DAMAGE, opened
from dgsweep.errors import InputError, SettingError, unknown
from dgsweep.hashing import digest

GLOVE = "glove-840b"
MAX_SIZE = 4096
_DEFAULT_SIZE = 300
_MAX_LINE_BYTES = 2**20
_GLOVE_FILE = Download(
    "glove.840B.300d.zip",
    "https://huggingface.co/stanfordnlp/glove/resolve/main/glove.840B.300d.zip",
    bytes=2_180_000_000,
    alternative="Or use other vectors: --set vectors=FILE, or --set vectors=random.",
)


@dataclass(frozen=True)
class Vectors:
    """`source` is glove-840b, random, random-SIZE, or the path of a text file of vectors."""

    source: str

    def __post_init__(self) -> None:
        if self.size is not None:
            if not 1 <= self.size <= MAX_SIZE:
                raise SettingError(["vectors"], f"the size must be from 1 to {MAX_SIZE}")
        elif not (path := Path(self.source)).is_file():
            hint = "" if path.suffix else "; " + unknown("vectors", path.name, [GLOVE, "random"])
            raise SettingError(["vectors"], f"there is no file {path}{hint}")

    @property
    def size(self) -> int | None:
        """The size of named vectors. A file's is known only once it is read."""
        if sized := re.fullmatch(r"random-(\d+)", self.source):
            return int(sized[1])
        return _DEFAULT_SIZE if self.source in (GLOVE, "random") else None

    def downloads(self) -> list[Download]:
        return [_GLOVE_FILE] if self.source == GLOVE else []

    def table(self, words: pa.Array) -> pa.Table:
        """Columns: word and vector. Words without a vector have zeros."""
        if self.source != GLOVE and self.size:
            return _as_table(words, _random_vectors(words.to_pylist(), self.size))
        [path], listed = self.digests, words.to_pylist()
        return cached_table(
            digest("vectors", listed),
            lambda: _as_table(words, read_vectors(path, listed)),
            self.digests,
        )

    @cached_property
    def digests(self) -> dict[Path, str]:
        """The digest of the file that the vectors are read from, by its path."""
        return file_digests([self._file()])

    def first_words(self, count: int) -> list[str]:
        """Returns the file's first words, which are the commonest. Random vectors have none."""
        if self.source != GLOVE and self.size:
            return []
        with opened(self._file()) as file:
            return [word.lower() for _, word, _ in itertools.islice(_entries(file), count)]

    def _file(self) -> Path:
        return _GLOVE_FILE.fetch() if self.source == GLOVE else Path(self.source)


def is_vectors_name(text: str) -> bool:
    return re.fullmatch(rf"{GLOVE}|random(-\d+)?", text) is not None


def matrix_of(table: pa.Table) -> np.ndarray:
    """The vector column, without a copy."""
    return table["vector"].chunk(0).flatten().to_numpy().reshape(len(table), -1)


def read_vectors(path: Path, words: list[str]) -> np.ndarray:
    """Streams a GloVe, word2vec-text or fastText file, parsing only the lines of `words`.

    The words are lower-case. One that the file has only in other cases takes the first of those.
    """
    rows = {word: row for row, word in enumerate(words) if word}
    matrix, found = None, set()
    try:
        with opened(path) as file:
            for number, word, rest in _entries(file):
                if matrix is None:
                    matrix = np.zeros((len(words), _size_of(rest)), dtype=np.float32)
                row = rows.get(word.lower())
                if row is None or (row in found and word not in rows):
                    continue
                fields = rest.split()
                # GloVe 840B has a few entries with spaces, such as "at name@domain.com".
                if len(fields) > matrix.shape[1] and not _is_number(fields[0]):
                    continue
                matrix[row] = _numbers(fields, matrix.shape[1], number)
                found.add(row)
                rows.pop(word, None)
    except DAMAGE as error:
        raise InputError(
            f"cannot read word vectors from {path}: {error}. Expected text in UTF-8, zipped or"
            " not, with a word and its numbers on each line; binary formats are not read."
        ) from error
    if matrix is None or not found:
        raise InputError(f"{path} has a vector for none of the data's words")
    return matrix


def _entries(file: IO[bytes]) -> Iterator[tuple[int, str, bytes]]:
    """Line number, word and the rest of each line, after any header of count and size."""
    promised, entries = None, 0
    for number, line in enumerate(iter(lambda: file.readline(_MAX_LINE_BYTES), b""), start=1):
        fields = line.removeprefix(b"\xef\xbb\xbf").split(None, 1)
        if not entries and len(fields) == 2 and all(field.strip().isdigit() for field in fields):
            promised = int(fields[0])
        elif fields:
            entries += 1
            yield number, fields[0].decode(errors="replace"), fields[1] if fields[1:] else b""
    if promised and entries < promised:
        raise ValueError(f"it is cut off after {entries:,} of the {promised:,} words in its header")


def _size_of(first_entry: bytes) -> int:
    fields = first_entry.split()
    if not 1 <= len(fields) <= MAX_SIZE or not all(map(_is_number, fields)):
        raise ValueError(f"its first entry is not a word and 1 to {MAX_SIZE} numbers")
    return len(fields)


def _numbers(fields: list[bytes], size: int, line: int) -> np.ndarray:
    if len(fields) != size:
        raise ValueError(f"line {line} has {len(fields)} numbers, and the first has {size}")
    try:
        return np.asarray_chkfinite([float(field) for field in fields], dtype=np.float32)
    except ValueError:
        raise ValueError(f"line {line} holds something other than finite numbers") from None


def _is_number(field: bytes) -> bool:
    return re.fullmatch(rb"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", field) is not None


def _random_vectors(words: list[str], size: int) -> np.ndarray:
    """Uniform on ±0.25, as in Kim (2014), drawn from a hash of the word."""
    draws = b"".join(hashlib.shake_128(word.encode()).digest(2 * size) for word in words)
    matrix = np.frombuffer(draws, "<i2").reshape(len(words), size).astype(np.float32) / 2**17
    matrix[[not word for word in words]] = 0
    return matrix


def _as_table(words: pa.Array, matrix: np.ndarray) -> pa.Table:
    vectors = pa.FixedSizeListArray.from_arrays(matrix.ravel(), matrix.shape[1])
    return pa.table({"word": words, "vector": vectors})
