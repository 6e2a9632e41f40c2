"""Texts as word ids."""

import itertools
from collections import defaultdict
from collections.abc import Callable

import numpy as np
import pyarrow as pa
import regex

from dgsweep.datasets.cache import cached_table
from dgsweep.datasets.dataset import Dataset
from dgsweep.datasets.pieces import blocks, by_pieces, framed
from dgsweep.hashing import digest

# Part of the keys of word-level stages: raise it when `split_words` changes.
WORDS_VERSION = 1

_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_EMOJI = r"\p{Emoji_Presentation}❤"
# Clitics are split off as in GloVe ("do", "n't"). Emoji and unspaced scripts go by character.
_WORD = regex.compile(
    rf"(?V1)[a-z]+(?=n't\b)|n't\b|(?<=\w)'(?:s|m|d|re|ve|ll)\b|[{_UNSPACED}{_EMOJI}]|[\w--[{_UNSPACED}]]+"
)


def split_words(text: str) -> list[str]:
    return _WORD.findall(text.lower().replace("’", "'"))


def word_tables(dataset: Dataset) -> tuple[pa.Table, pa.Array]:
    """Each text's word ids, and the words in order. Word 0, the empty one, is padding."""
    name = digest("words", WORDS_VERSION, dataset.fingerprint)
    both = cached_table(name, lambda: _tokenise(dataset.texts))
    tokens = both["words"].chunk(0)
    ids = pa.LargeListArray.from_arrays(tokens.offsets, tokens.values.indices)
    return pa.table({"tokens": ids}), tokens.values.dictionary


def byte_table(texts: pa.Array) -> pa.Table:
    """Each text's UTF-8 bytes as its tokens, without a copy."""
    _, offsets, data = texts.buffers()
    ends, values = np.frombuffer(offsets, np.int64, len(texts) + 1), np.frombuffer(data, np.uint8)
    return pa.table({"tokens": pa.LargeListArray.from_arrays(ends, values)})


def word_ids(texts: pa.Array, number: Callable[[str], int]) -> pa.Array:
    def encode(pieces: list[str]) -> list[list[int]]:
        return [list(map(number, split_words(piece))) for piece in pieces]

    return pa.concat_arrays([framed(by_pieces(block, encode), [], []) for block in blocks(texts)])


def _tokenise(texts: pa.Array) -> pa.Table:
    numbers: dict[str, int] = defaultdict(itertools.count().__next__)
    numbers[""]
    ids = word_ids(texts, numbers.__getitem__)
    # Alphabetical ids keep the sources' words in the same order whatever the target says.
    vocabulary = sorted(numbers)
    renumbered = pa.array(np.argsort([numbers[word] for word in vocabulary]), pa.int32())
    words = pa.DictionaryArray.from_arrays(renumbered.take(ids.values), vocabulary)
    return pa.table({"words": pa.LargeListArray.from_arrays(ids.offsets, words)})
