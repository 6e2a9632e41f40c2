"""CSV that a spreadsheet can open safely."""

import csv
import io
import re
from collections.abc import Iterable

from dgsweep.analysis.table import Entry, Table


def csv_text(rows: Iterable[Iterable[object]], delimiter: str = ",", verbatim: bool = False) -> str:
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, lineterminator="\n").writerows(
        row if verbatim else map(_inert, row) for row in rows
    )
    return text.getvalue()


def _inert(value: object) -> object:
    """A leading apostrophe keeps a spreadsheet from running a text as a formula."""
    is_risky = isinstance(value, str) and value.startswith(tuple("=+-@\t\r"))
    return (
        f"'{value}" if is_risky and not re.fullmatch(r"-[\d.,]+(e[-+]?\d+)?", str(value)) else value
    )


def tables_csv(tables: Iterable[Table]) -> str:
    """One line per cell, with the numbers unrounded and apart from the words."""
    numbers = ("mean", "spread", "count", "bold", "published", "remark", "low", "high")
    lines: list[list[object]] = [["table", "title", "row", "column", "text", *numbers]]
    for table in tables:
        for row in table.rows:
            name = " / ".join(map(str, row[: 2 if table.key.endswith(("claims", "search")) else 1]))
            for column, cell in zip(table.header[1:], row[1:], strict=True):
                exact = vars(cell) if isinstance(cell, Entry) else getattr(cell, "exact", {})
                values = map(exact.get, numbers)
                lines.append([table.key, table.title, name, column, str(cell), *values])
    return csv_text(lines)
