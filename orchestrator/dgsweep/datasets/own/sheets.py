"""A file of any format as column names and a stream of rows."""

import io
import json
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any
from xml.etree.ElementTree import ParseError

import psutil
import pyarrow as pa

from dgsweep.datasets.opening import (
    DAMAGE,
    encoding_of,
    inner_name,
    is_compressed,
    lines_of,
    opened,
    opened_text,
    unpacked_size,
)
from dgsweep.datasets.own.delimited import delimited_rows
from dgsweep.datasets.own.headers import NumberedRow, is_blank, split_header
from dgsweep.datasets.own.workbooks import Merge, workbook_pages
from dgsweep.errors import InputError, unknown
from dgsweep.wording import listed
from dgsweep_trainers.settings import Settings

_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_JSON = (".jsonl", ".ndjson", ".json")
_PARQUET = (".parquet", ".pq")
SUFFIXES = (".csv", ".tsv", ".tab", ".txt", *_JSON, *_PARQUET, *_WORKBOOKS)
ALL_SHEETS = "all"
_COPIES_WHEN_READ_WHOLE = 3


class Form(Settings):
    """How a file was saved. What is not given is worked out from the file."""

    header: bool | None = None
    encoding: str | None = None
    delimiter: str | None = None
    sheet: str | None = None


@dataclass
class Sheet:
    origin: str
    columns: list[str]
    # Each with its line or row number, and as many cells as there are columns.
    rows: Iterator[NumberedRow]
    # What was worked out, such as the encoding.
    remarks: list[str] = field(default_factory=list)
    # The name of a workbook's sheet, when several are read.
    name: str = ""
    has_header: bool = True
    is_json: bool = False
    # Of the columns, if the format has them.
    types: list[pa.DataType] | None = None
    # The numbers of the rows passed over, by reason. It is complete once `rows` is spent.
    skipped: dict[str, list[int]] = field(default_factory=dict)
    # Likewise, the rows whose quoted lines could have been meant as rows.
    doubts: list[int] = field(default_factory=list)
    merges: list[Merge] = field(default_factory=list)

    def all_remarks(self) -> list[str]:
        if not self.doubts:
            return self.remarks
        lines = listed(self.doubts, 10)
        return [
            *self.remarks,
            f"the quoted lines from line {lines} are read as one text, but could be rows",
        ]


def read_sheets(path: Path, form: Form, expected: Collection[str]) -> list[Sheet]:
    """Returns the file's sheets. `expected` are column names that mark a row as the header."""
    with _reading(path):
        suffix, size = inner_name(path).suffix.lower(), unpacked_size(path)
        if is_compressed(path) and suffix in (*_WORKBOOKS, *_PARQUET):
            _check_room(size)
        if suffix in _WORKBOOKS:
            sheets = _workbook(path, form, expected)
        elif suffix in _PARQUET:
            sheets = [_parquet(path)]
        else:
            with opened(path) as file:
                encoding = form.encoding or encoding_of(file)
            if suffix in _JSON:
                sheets = [_json(path, encoding, size)]
            else:
                delimiter = {"\\t": "\t", "tab": "\t"}.get(form.delimiter or "", form.delimiter)
                doubts: list[int] = []
                rows = delimited_rows(lines_of(path, encoding), delimiter, doubts, suffix == ".txt")
                sheets = [_grid(str(path), rows, form, expected)]
                sheets[0].doubts = doubts
            if not encoding.lower().startswith(("utf", "ascii")):
                sheets[0].remarks.append(f"encoding {encoding}")
    for sheet in sheets:
        sheet.rows = _guarded(path, sheet.rows)
    return sheets


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except UnicodeError as error:
        raise InputError(
            f"{path} is not all in the encoding {getattr(error, 'encoding', 'given')}; name its"
            " `encoding` or, if it mixes two, save it as UTF-8"
        ) from error
    except MemoryError as error:
        raise InputError(
            f"{path} is too large to read in this machine's memory. Take a sample, or save it as"
            " CSV, JSON Lines or plain Parquet, which are read a part at a time."
        ) from error
    except (
        *DAMAGE,
        ParseError,
        LookupError,
        TypeError,
        RecursionError,
        pa.ArrowException,
    ) as error:
        raise InputError(f"cannot read {path}: {error}") from error


def _guarded(path: Path, rows: Iterator[NumberedRow]) -> Iterator[NumberedRow]:
    with _reading(path):
        yield from rows


def _check_room(size: int) -> None:
    """Refuses a file that cannot be read whole, before the system ends the process for trying."""
    if _COPIES_WHEN_READ_WHOLE * size > psutil.virtual_memory().total:
        raise MemoryError


def _seekable(path: Path) -> IO[bytes]:
    if not is_compressed(path):
        return opened(path)
    with opened(path) as file:
        return io.BytesIO(file.read())


def _grid(origin: str, rows: Iterator[NumberedRow], form: Form, expected: Collection[str]) -> Sheet:
    skipped: dict[str, list[int]] = {}
    columns, has_header, body = split_header(origin, rows, form.header, expected, skipped)
    remarks = ["no header"] if form.header is None and not has_header else []
    return Sheet(origin, columns, body, remarks, has_header=has_header, skipped=skipped)


def _workbook(path: Path, form: Form, expected: Collection[str]) -> list[Sheet]:
    with _seekable(path) as file:
        pages = workbook_pages(file, inner_name(path).suffix.lower())
    names = list(pages)
    asked = [name for name in names if name.strip().lower() == (form.sheet or "").strip().lower()]
    if form.sheet and not asked and form.sheet.lower() != ALL_SHEETS:
        raise InputError(f"{path}: {unknown('sheet', form.sheet, names)}")
    if not form.sheet and len(names) > 1:
        raise InputError(
            f"{path} has the sheets {', '.join(names)}; name one as `sheet`, or give"
            f" `sheet: {ALL_SHEETS}` if each is a domain"
        )
    sheets = []
    for name in asked or names:
        sheets.append(_grid(f"{path}, sheet {name}", pages[name].rows, form, expected))
        sheets[-1].merges = pages[name].merges
        sheets[-1].name = name if len(asked or names) > 1 else ""
    return sheets


def _parquet(path: Path) -> Sheet:
    import pyarrow.parquet as pq

    file = pq.ParquetFile(_seekable(path), pre_buffer=False, buffer_size=2**20)
    # Hugging Face stores a label as a number, with the names beside it and −1 for none.
    metadata = json.loads((file.schema_arrow.metadata or {}).get(b"huggingface", "{}"))
    features = metadata.get("info", {}).get("features", {})
    named = {
        column: dict(enumerate(feature["names"]))
        for column, feature in features.items()
        if isinstance(feature, dict) and feature.get("_type") == "ClassLabel"
    }

    def cells(name: str, column: pa.Array) -> list[Any]:
        values = column.to_pylist()
        return list(map(named[name].get, values)) if name in named else values

    def rows() -> Iterator[list[Any]]:
        with file:
            for batch in file.iter_batches(8192):
                columns = map(cells, batch.schema.names, batch.columns)
                yield from map(list, zip(*columns, strict=True))

    types = [pa.string() if each.name in named else each.type for each in file.schema_arrow]
    return Sheet(str(path), file.schema_arrow.names, enumerate(rows(), start=1), types=types)


def _json(path: Path, encoding: str, size: int) -> Sheet:
    with opened_text(path, encoding) as text:
        starts = (block.lstrip("\ufeff \t\r\n")[:1] for block in iter(lambda: text.read(4096), ""))
        is_list = next(filter(None, starts), "") == "["
    if is_list:
        _check_room(size)

    def objects() -> Iterator[tuple[int, dict[str, Any]]]:
        values: Iterator[tuple[int, Any]]
        if is_list:
            with opened_text(path, encoding) as text:
                values = enumerate(_parsed(1, text.read().removeprefix("\ufeff")), start=1)
        else:
            lines = enumerate(lines_of(path, encoding), start=1)
            values = ((number, _parsed(number, line)) for number, line in lines if line.strip())
        for number, value in values:
            if not isinstance(value, dict):
                raise ValueError(f"entry {number} is not an object of names and values")
            yield number, value

    # A row may leave out a key that a later one has.
    columns = list(dict.fromkeys(key for _, value in objects() for key in value))
    if not columns:
        raise InputError(f"{path} is empty; it needs rows with a text, a label and a domain")
    rows = ((number, list(map(value.get, columns))) for number, value in objects())
    return Sheet(str(path), columns, (row for row in rows if not is_blank(row[1])), is_json=True)


def _parsed(number: int, text: str) -> Any:
    try:
        return json.loads(text, strict=False)
    except json.JSONDecodeError as error:
        line = number + (error.lineno - 1 if text.lstrip().startswith("[") else 0)
        hint = "expected an object a line, or one list of objects"
        raise ValueError(f"line {line} is not JSON by itself ({error.msg}); {hint}") from error
