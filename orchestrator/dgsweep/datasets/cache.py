"""The folder of downloads and of tables that are slow to make."""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import platformdirs
import pyarrow as pa

from dgsweep.files import writing_whole


def cache_folder() -> Path:
    return Path(os.environ.get("DGSWEEP_CACHE") or platformdirs.user_cache_dir("dgsweep"))


def table_path(name: str) -> Path:
    return cache_folder() / "tables" / f"{name}.arrow"


def file_stamp(path: Path) -> list[object]:
    """Changes when the file does, and costs nothing to take."""
    status = path.stat()
    return [str(path.resolve()), status.st_size, status.st_mtime_ns]


def cached_table(name: str, make: Callable[[], pa.Table]) -> pa.Table:
    """`name` must change with anything that the table's content depends on."""
    path = table_path(name)
    with suppress(OSError, pa.ArrowInvalid):
        return _mapped(path)
    table = make().combine_chunks()
    with writing_whole(path) as file, pa.ipc.new_file(file, table.schema) as writer:
        writer.write_table(table)
    del table
    pa.default_memory_pool().release_unused()
    return _mapped(path)


def _mapped(path: Path) -> pa.Table:
    """It takes memory only where it is read."""
    return pa.ipc.open_file(pa.memory_map(str(path))).read_all()
