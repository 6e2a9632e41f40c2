"""The cells of a spreadsheet, as its author sees them."""

from collections import defaultdict
from collections.abc import Iterator
from typing import IO, Any

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook

from dgsweep.datasets.own.headers import Row, is_blank


def workbook_pages(file: IO[bytes], has_merges: bool) -> dict[str, Iterator[Row]]:
    """The rows of each sheet that has any, or else of the first."""
    try:
        book = CalamineWorkbook.from_filelike(file)
        pages = [book.get_sheet_by_name(n, load_merged_cells=has_merges) for n in book.sheet_names]
    except CalamineError as error:
        raise ValueError(f"it is not a whole workbook ({error})") from error
    filled = [page for page in pages if page.height] or pages[:1]
    return {page.name: _rows(page, has_merges) for page in filled}


def _rows(page: CalamineSheet, has_merges: bool) -> Iterator[Row]:
    """A cell that is merged downwards holds for each of its rows that has anything else."""
    # Rows are counted from the top of the sheet, but columns from the first that is used.
    margin = page.start[1] if page.start else 0
    merges_from = defaultdict(list)
    for (top, left), (bottom, _) in page.merged_cell_ranges if has_merges else ():
        if 0 <= left - margin < page.width:
            merges_from[top].append((left - margin, bottom))
    merged: dict[int, tuple[int, Any]] = {}
    for number, cells in enumerate(map(_whole_numbers, page.iter_rows())):
        for column, (bottom, value) in merged.items():
            if number <= bottom and not is_blank(cells):
                cells[column] = value
        merged |= {column: (end, cells[column]) for column, end in merges_from.get(number, ())}
        yield number + 1, cells


def _whole_numbers(cells: list[Any]) -> list[Any]:
    """A workbook holds 5 as 5.0."""
    return [int(c) if isinstance(c, float) and c.is_integer() else c for c in cells]
