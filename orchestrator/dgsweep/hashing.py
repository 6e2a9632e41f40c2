"""Names made from content."""

import hashlib
import json
from pathlib import Path
from typing import Any

import xxhash


def digest(*parts: Any) -> str:
    """Hashes JSON values and buffers."""
    state = hashlib.sha256()
    for part in parts:
        is_buffer = isinstance(part, bytes | memoryview)
        data = memoryview(part if is_buffer else json.dumps(part, sort_keys=True).encode())
        state.update(data.nbytes.to_bytes(8))
        state.update(data)
    return state.hexdigest()[:32]


def file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def file_digest(path: Path) -> str:
    """A hash of the file's content, fast enough to take of gigabytes in every command."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, xxhash.xxh3_128).hexdigest()
