"""Texts as the token ids of a Hugging Face tokenizer."""

import json
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from dgsweep.datasets.pieces import TOKENS, blocks, by_pieces, framed

_PLAIN_BLOCK_BYTES = 2**22
# After these, no token holds a space.
_SPLITS_AT_SPACES = {"BertPreTokenizer", "WhitespaceSplit"}


def tokenise(tokenizer: Any, texts: pa.Array, max_tokens: int) -> pa.ChunkedArray:
    tokenizer.truncation_side = "right"
    # A review that says "[SEP]" is text like any other.
    options = {"split_special_tokens": True}
    options |= {"return_attention_mask": False, "return_token_type_ids": False}

    def whole(some: list[str]) -> list[list[int]]:
        return tokenizer(some, truncation=True, max_length=max_tokens, **options)["input_ids"]

    if not _splits_at_spaces(tokenizer):
        parts = (whole(block.to_pylist()) for block in blocks(texts, _PLAIN_BLOCK_BYTES))
        return pa.chunked_array([framed(pa.array(part, TOKENS), [], []) for part in parts], TOKENS)

    [word] = tokenizer(["a"], add_special_tokens=False, **options)["input_ids"]
    [wrapped] = tokenizer(["a"], **options)["input_ids"]
    at = wrapped.index(word[0])
    before, after = wrapped[:at], wrapped[at + len(word) :]

    def encode(pieces: list[str]) -> list[list[int]]:
        # The calls above have left the backend without truncation or padding.
        found = tokenizer.backend_tokenizer.encode_batch_fast(pieces, add_special_tokens=False)
        return [encoding.ids for encoding in found]

    room = max_tokens - len(before) - len(after)
    bodies = (pc.list_slice(by_pieces(block, encode), 0, room) for block in blocks(texts))
    return pa.chunked_array([framed(body, before, after) for body in bodies], TOKENS)


def share_kept(tokenizer: Any, texts: list[str]) -> float:
    """The share of the letters that are not lost to the unknown token."""
    tokens = tokenizer(texts, add_special_tokens=False, split_special_tokens=True)["input_ids"]
    back = tokenizer.batch_decode(tokens, skip_special_tokens=True)
    before, after = ([sum(map(str.isalpha, text)) for text in each] for each in (texts, back))
    return sum(map(min, before, after)) / sum(before) if any(before) else 1.0


def _splits_at_spaces(tokenizer: Any) -> bool:
    splitter = getattr(getattr(tokenizer, "backend_tokenizer", None), "pre_tokenizer", None)
    if splitter is None or any(" " in token for token in tokenizer.get_added_vocab()):
        return False
    metadata = json.loads(splitter.__getstate__())
    first, *others = metadata.get("pretokenizers", [metadata])
    marks_first_word = any(step.get("prepend_scheme") == "first" for step in others)
    return first["type"] in _SPLITS_AT_SPACES and not marks_first_word
