"""The sheets of a spreadsheet, and their merged cells."""

from collections.abc import Iterator
from typing import IO, Any, NamedTuple

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook

from dgsweep.datasets.own.headers import Row


class Merge(NamedTuple):
    """A cell that is merged downwards. Only its first row holds the value."""

    column: int
    first_row: int
    last_row: int


class Page(NamedTuple):
    rows: Iterator[Row]
    merges: list[Merge]


def workbook_pages(file: IO[bytes], suffix: str) -> dict[str, Page]:
    """Each sheet that has any rows, or else the first."""
    # The library cannot report the merges of this format.
    with_merges = suffix != ".ods"
    try:
        book = CalamineWorkbook.from_filelike(file)
        pages = [book.get_sheet_by_name(n, load_merged_cells=with_merges) for n in book.sheet_names]
    except CalamineError as error:
        raise ValueError(f"it is not a whole workbook ({error})") from error
    return {
        page.name: Page(
            enumerate(map(_whole_numbers, page.iter_rows()), start=1),
            _merges(page) if with_merges else [],
        )
        for page in [page for page in pages if page.height] or pages[:1]
    }


def _merges(page: CalamineSheet) -> list[Merge]:
    # The library's rows start at the top of the sheet, but at the first column that is used.
    margin = page.start[1] if page.start else 0
    return [
        Merge(left - margin, top + 1, bottom + 1)
        for (top, left), (bottom, _) in page.merged_cell_ranges
        if top < bottom and 0 <= left - margin < page.width
    ]


def _whole_numbers(cells: list[Any]) -> list[Any]:
    """A workbook holds 5 as 5.0."""
    return [int(c) if isinstance(c, float) and c.is_integer() else c for c in cells]
