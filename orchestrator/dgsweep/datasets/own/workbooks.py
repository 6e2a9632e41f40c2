"""The sheets of a spreadsheet, and their merged cells."""

import zipfile
from collections.abc import Iterator
from typing import IO, Any, NamedTuple
from xml.etree import ElementTree

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook

from dgsweep.datasets.own.headers import NumberedRow

# The row and column, from 0, of a merged cell's first and last corner.
Span = tuple[tuple[int, int], tuple[int, int]]
_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"


class Merge(NamedTuple):
    """A cell that is merged downwards. Only its first row holds the value."""

    column: int
    first_row: int
    last_row: int


class Page(NamedTuple):
    rows: Iterator[NumberedRow]
    merges: list[Merge]


def workbook_pages(file: IO[bytes], suffix: str) -> dict[str, Page]:
    """Each sheet that has any rows, or else the first."""
    # The library cannot report the merges of this format.
    is_open_document = suffix == ".ods"
    try:
        book = CalamineWorkbook.from_filelike(file)
        pages = [
            book.get_sheet_by_name(name, load_merged_cells=not is_open_document)
            for name in book.sheet_names
        ]
    except CalamineError as error:
        raise ValueError(f"it is not a whole workbook ({error})") from error
    spans = _open_document_spans(file) if is_open_document else {}
    return {
        page.name: Page(
            enumerate(map(_whole_numbers, page.iter_rows()), start=1),
            _merges(
                page, spans.get(page.name, []) if is_open_document else page.merged_cell_ranges
            ),
        )
        for page in [page for page in pages if page.height] or pages[:1]
    }


def _open_document_spans(file: IO[bytes]) -> dict[str, list[Span]]:
    """Returns each sheet's merged cells. One XML element can stand for several rows or cells."""
    spans: dict[str, list[Span]] = {}
    own: list[Span] = []
    top = 0
    with zipfile.ZipFile(file) as archive, archive.open("content.xml") as content:
        for _, element in ElementTree.iterparse(content):
            if element.tag == f"{_TABLE}table":
                spans[element.get(f"{_TABLE}name", "")], own, top = own, [], 0
            elif element.tag == f"{_TABLE}table-row":
                left = 0
                for cell in element:
                    across = int(cell.get(f"{_TABLE}number-columns-repeated", 1))
                    if (down := int(cell.get(f"{_TABLE}number-rows-spanned", 1))) > 1:
                        own += [((top, n), (top + down - 1, n)) for n in range(left, left + across)]
                    left += across
                top += int(element.get(f"{_TABLE}number-rows-repeated", 1))
                element.clear()
    return spans


def _merges(page: CalamineSheet, spans: list[Span]) -> list[Merge]:
    # The library's rows start at the top of the sheet, but at the first column that is used.
    margin = page.start[1] if page.start else 0
    return [
        Merge(left - margin, top + 1, bottom + 1)
        for (top, left), (bottom, _) in spans
        if top < bottom and 0 <= left - margin < page.width
    ]


def _whole_numbers(cells: list[Any]) -> list[Any]:
    """Turns 5.0, as a workbook holds every number, back into 5."""
    return [int(c) if isinstance(c, float) and c.is_integer() else c for c in cells]
