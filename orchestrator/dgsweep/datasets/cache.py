"""The folder of downloads and of tables that are slow to make."""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import platformdirs
import pyarrow as pa

from dgsweep.files import write_whole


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
        return pa.ipc.open_file(pa.memory_map(str(path))).read_all()
    table = make().combine_chunks()
    sink = pa.BufferOutputStream()
    with pa.ipc.new_file(sink, table.schema) as writer:
        writer.write_table(table)
    write_whole(path, memoryview(sink.getvalue()))
    return table
