"""CSV that a spreadsheet can open safely."""

import csv
import re
from collections.abc import Iterable
from types import SimpleNamespace

from dgsweep.analysis.table import ScoreCell, Table
from dgsweep.wording import printable

_FORMULA_STARTS = tuple("=+-@\t\r")
_NEGATIVE_NUMBER = re.compile(r"-[\d.,]+(e[-+]?\d+)?")


def csv_text(rows: Iterable[Iterable[object]], delimiter: str = ",", verbatim: bool = False) -> str:
    lines: list[str] = []
    # The writer quotes a carriage return only if its lines end in one.
    writer = csv.writer(SimpleNamespace(write=lines.append), delimiter=delimiter)
    writer.writerows(row if verbatim else map(_inert, row) for row in rows)
    return "".join(line.removesuffix("\r\n") + "\n" for line in lines)


def is_formula(value: object) -> bool:
    """Whether a spreadsheet would run this cell."""
    is_risky = isinstance(value, str) and value.startswith(_FORMULA_STARTS)
    return is_risky and not _NEGATIVE_NUMBER.fullmatch(str(value))


def _inert(value: object) -> object:
    return f"'{value}" if is_formula(value) else value


def tables_csv(tables: Iterable[Table]) -> str:
    """One line per cell, with the numbers unrounded and apart from the words."""
    numbers = ("mean", "spread", "count", "bold", "published", "remark", "low", "high")
    lines: list[list[object]] = [["table", "title", "row", "column", "text", *numbers]]
    for table in tables:
        for row in table.rows:
            name = " / ".join(map(str, row[: 2 if table.key.endswith(("claims", "search")) else 1]))
            for column, cell in zip(table.header[1:], row[1:], strict=True):
                exact = vars(cell) if isinstance(cell, ScoreCell) else getattr(cell, "exact", {})
                values = map(exact.get, numbers)
                lines.append([table.key, table.title, name, column, str(cell), *values])
    return printable(csv_text(lines))
