"""The folder of downloads and of tables that are slow to make."""

import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path

import platformdirs
import pyarrow as pa
import xxhash

from dgsweep.errors import InputError
from dgsweep.files import remove_abandoned, writing_whole
from dgsweep.hashing import digest, file_digest

_CHECKSUM_BYTES = 16


def cache_folder() -> Path:
    return Path(os.environ.get("DGSWEEP_CACHE") or platformdirs.user_cache_dir("dgsweep"))


def table_path(name: str) -> Path:
    return cache_folder() / "tables" / f"{name}.arrow"


def file_digests(paths: Iterable[Path]) -> dict[Path, str]:
    return {path: file_digest(path) for path in paths}


def cached_table(
    name: str, make: Callable[[], pa.Table], read_from: Mapping[Path, str] | None = None
) -> pa.Table:
    """Makes a table, unless the cache has a sound one.

    `read_from` has the digest of each file that `make` reads, and `name` must change with
    anything else that the table depends on.
    """
    read_from = read_from or {}
    path = table_path(digest(name, list(read_from.values())))
    with suppress(OSError):
        return _read(path)
    table = make().combine_chunks()
    check_unchanged(read_from)
    _write(path, table)
    del table
    pa.default_memory_pool().release_unused()
    return _read(path)


def check_unchanged(digests: Mapping[Path, str]) -> None:
    for path, before in digests.items():
        if file_digest(path) != before:
            raise InputError(f"{path} changed while it was being read; run the command again")


def _write(path: Path, table: pa.Table) -> None:
    """An Arrow file, followed by a checksum of it and of its name."""
    remove_abandoned(path.parent)
    with writing_whole(path) as file:
        with pa.ipc.new_file(file, table.schema) as writer:
            writer.write_table(table)
        file.flush()
        with pa.memory_map(file.name) as written:
            file.write(_checksum(path, written.read_buffer()))


def _read(path: Path) -> pa.Table:
    # A copy in memory, because a mapped file could still be damaged after its check.
    with pa.OSFile(str(path)) as file:
        content = file.read_buffer(max(0, file.size() - _CHECKSUM_BYTES))
        if file.read() != _checksum(path, content):
            raise OSError(f"the cached table {path} is damaged; check that disk")
    return pa.ipc.open_file(content).read_all()


def _checksum(path: Path, content: pa.Buffer) -> bytes:
    state = xxhash.xxh3_128(path.name.encode())
    state.update(memoryview(content))
    return state.digest()
