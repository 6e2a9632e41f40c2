"""A checksum of a whole file, kept in that file's own metadata.

Parquet checks only its pages' data, and safetensors nothing. The file is written with `BLANK` as
a metadata value, which the checksum then replaces, so it stays valid for any reader.
"""

import xxhash

_MARK = b"dgsweep-xxh128:"
_DIGITS = 32
BLANK = {"checksum": _MARK.decode() + "0" * _DIGITS}


def with_checksum(data: bytes) -> bytes:
    start = data.rindex(_MARK) + len(_MARK)
    return data[:start] + _checksum(data, start) + data[start + _DIGITS :]


def is_damaged(data: bytes) -> bool:
    """Says whether the file fails its checksum. A file that has none passes."""
    if (found := data.rfind(_MARK)) < 0:
        return False
    start = found + len(_MARK)
    return data[start : start + _DIGITS] != _checksum(data, start)


def _checksum(data: bytes, start: int) -> bytes:
    state = xxhash.xxh3_128(memoryview(data)[:start])
    state.update(memoryview(data)[start + _DIGITS :])
    return state.hexdigest().encode()
