"""Tokenises texts by their distinct space-separated pieces, each of which recurs many times."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

Encode = Callable[[list[str]], Iterable[Sequence[int]]]
TOKENS = pa.large_list(pa.int32())
_BLOCK_BYTES = 2**25
_PIECES_AT_ONCE = 20_000


def blocks(texts: pa.Array, size: int = _BLOCK_BYTES) -> Iterator[pa.Array]:
    ends = np.cumsum(pc.binary_length(texts).to_numpy() + 64)
    cuts = [0, *np.flatnonzero(np.diff(ends // size)) + 1, len(texts)]
    return (texts[start:end] for start, end in itertools.pairwise(cuts))


def by_pieces(texts: pa.Array, encode: Encode) -> pa.LargeListArray:
    """Encodes the texts by their distinct pieces.

    This equals encoding each text, if no token reaches across a space or depends on one.
    """
    pieces = pc.split_pattern(texts, " ")
    coded = pieces.values.dictionary_encode()
    distinct = coded.dictionary
    parts = (distinct[at : at + _PIECES_AT_ONCE] for at in range(0, len(distinct), _PIECES_AT_ONCE))
    each = pa.concat_arrays([pa.array(encode(part.to_pylist()), TOKENS) for part in parts])
    tokens = each.take(coded.indices)
    return pa.LargeListArray.from_arrays(tokens.offsets.take(pieces.offsets), tokens.values)


def framed(tokens: pa.Array, before: list[int], after: list[int]) -> pa.LargeListArray:
    """Adds tokens before and after each text. A text that is still empty gets the token 0."""
    ends, values = tokens.offsets.to_numpy(), tokens.values.to_numpy()
    if not before and not after:
        empty = np.diff(ends) == 0
        new_ends = ends + np.concatenate([[0], np.cumsum(empty)])
        return pa.LargeListArray.from_arrays(new_ends, np.insert(values, ends[1:][empty], 0))
    places = np.stack([ends[:-1]] * len(before) + [ends[1:]] * len(after), axis=1).ravel()
    added = np.tile(before + after, len(tokens))
    new_ends = ends + np.arange(len(ends)) * (len(before) + len(after))
    return pa.LargeListArray.from_arrays(new_ends, np.insert(values, places, added))
