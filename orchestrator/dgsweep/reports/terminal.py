"""Tables for a terminal."""

from collections.abc import Iterable

import rich.table
from rich import box
from rich.console import Console
from rich.text import Text

from dgsweep.analysis.tables import Table


def print_tables(tables: Iterable[Table], console: Console) -> None:
    for table in tables:
        grid = rich.table.Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
        for index, name in enumerate(table.header):
            grid.add_column(Text(name), justify="right" if index else "left", overflow="fold")
        for row in table.rows:
            grid.add_row(*map(Text, row))
        console.print()
        console.print(Text(table.title, style="bold"))
        for note in table.notes:
            console.print(Text(note, style="dim"))
        console.print(grid)
