"""Reports for a terminal."""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

import rich.table
from rich import box
from rich.console import Console
from rich.text import Text

from dgsweep.analysis.table import ScoreCell, Table
from dgsweep.wording import printable

if TYPE_CHECKING:
    from dgsweep.analysis.report import Outline

_GUTTER = 3
# A column of words may wrap down to this width.
_WORDS_WIDTH = 16


def print_answer(report: "Outline", console: Console) -> None:
    console.print(Text(printable(f"\n{report.answer.headline}"), style="bold"))
    for line in (*report.answer.details, report.data):
        console.print(Text(printable(line)))


def print_tables(tables: Iterable[Table], console: Console) -> None:
    for table in tables:
        console.print(Text(printable(f"\n{table.title}"), style="bold"))
        if table.notes:
            console.print(Text(printable(" ".join(table.notes)), style="dim"))
        cells = [[_text(cell, console.is_terminal) for cell in row] for row in table.rows]
        for columns in _column_groups(table, cells, console.width):
            grid = rich.table.Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
            for at in columns:
                is_number = at >= table.text_columns
                grid.add_column(
                    Text(printable(table.header[at])),
                    justify="right" if is_number else "left",
                    overflow="fold",
                    no_wrap=is_number,
                )
            for row in cells:
                grid.add_row(*(row[at] for at in columns))
            console.print(grid)


def _text(cell: ScoreCell | str, can_be_bold: bool) -> Text:
    if isinstance(cell, str):
        return Text(printable(cell))
    figure = f"*{cell.figure}" if cell.bold and not can_be_bold else cell.figure
    aside = f" {cell.aside}" if cell.aside else ""
    return Text.assemble((figure, "bold" if cell.bold else ""), (cell.detail + aside, "dim"))


def _column_groups(table: Table, cells: list[list[Text]], width: int) -> Iterator[list[int]]:
    """A table wider than the screen is printed in parts, each with the first column."""
    widths = [
        _GUTTER + max(len(printable(name)), *(row[at].cell_len for row in cells))
        for at, name in enumerate(table.header)
    ]
    widths[: table.text_columns] = [min(w, _WORDS_WIDTH) for w in widths[: table.text_columns]]
    group = [0]
    for at in range(1, len(widths)):
        if len(group) > 1 and sum(widths[each] for each in (*group, at)) > width + _GUTTER:
            yield group
            group = [0]
        group.append(at)
    yield group
