"""Tables as the bytes of Parquet files, in which damage is noticed."""

from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from dgsweep.store.checksums import BLANK, is_damaged, with_checksum


def to_parquet(table: pa.Table, **options: Any) -> bytes:
    sink = pa.BufferOutputStream()
    options |= {"compression": "zstd", "write_page_checksum": True}
    with pq.ParquetWriter(sink, table.schema, **options) as writer:
        writer.write_table(table)
        writer.add_key_value_metadata(BLANK)
    return with_checksum(sink.getvalue().to_pybytes())


def from_parquet(data: bytes | None) -> pa.Table | None:
    """Returns the table, or None if the file is absent or damaged."""
    if data is None or is_damaged(data):
        return None
    try:
        file = pq.ParquetFile(pa.BufferReader(data), page_checksum_verification=True)
        return file.read(use_threads=False)
    except (OSError, ValueError, pa.ArrowException):
        return None
