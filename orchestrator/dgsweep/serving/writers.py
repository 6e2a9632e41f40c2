"""Writes labelled rows as they come."""

import json
from collections.abc import Callable
from functools import partial
from typing import IO

import pyarrow as pa

from dgsweep.datasets.own.cells import text_array
from dgsweep.datasets.own.columns import column_keys
from dgsweep.reports.spreadsheet import csv_text
from dgsweep.serving.labelling import Labelled
from dgsweep.wording import printable


def _delimited(found: Labelled, file: IO[bytes], delimiter: str) -> None:
    _write(csv_text([found.sheet.columns + found.added], delimiter, found.verbatim), file)
    for batch in found.batches:
        _write(csv_text(batch, delimiter, found.verbatim), file)


def _json_lines(found: Labelled, file: IO[bytes]) -> None:
    names = _distinct_names(found)
    for batch in found.batches:
        objects = (dict(zip(names, row, strict=True)) for row in batch)
        lines = (json.dumps(each, ensure_ascii=False, default=str) + "\n" for each in objects)
        _write("".join(lines), file)


def _parquet(found: Labelled, file: IO[bytes]) -> None:
    import pyarrow.parquet as pq

    types = found.sheet.types or [pa.large_string()] * len(found.sheet.columns)
    types = [*types, pa.string(), *[pa.float64()] * (len(found.added) - 1)]
    schema = pa.schema(zip(_distinct_names(found), types, strict=True))
    with pq.ParquetWriter(file, schema) as writer:
        for batch in filter(None, found.batches):
            columns = [
                text_array(cells) if kind == pa.large_string() else pa.array(cells, kind)
                for cells, kind in zip(zip(*batch, strict=True), types, strict=True)
            ]
            writer.write_table(pa.table(columns, schema=schema))


def _distinct_names(found: Labelled) -> list[str]:
    names = found.sheet.columns
    return (names if len(set(names)) == len(names) else column_keys(names)) + found.added


def _write(text: str, file: IO[bytes]) -> None:
    file.write((printable(text) if file.isatty() else text).encode(errors="backslashreplace"))


DELIMITERS = {".csv": ",", ".tsv": "\t"}
WRITERS: dict[str, Callable[[Labelled, IO[bytes]], None]] = {
    **{suffix: partial(_delimited, delimiter=mark) for suffix, mark in DELIMITERS.items()},
    ".jsonl": _json_lines,
    ".parquet": _parquet,
}
