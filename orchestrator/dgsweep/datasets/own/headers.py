"""Finds the header of a grid of cells, and fits the rows under it."""

import itertools
import re
from collections import Counter
from collections.abc import Collection, Iterator
from typing import Any

from dgsweep.errors import InputError

NumberedRow = tuple[int, list[Any]]
_ROWS_SAMPLED = 300
_MAX_TITLE_ROWS = 30
_LONGEST_NAME = 60


def plain(name: object) -> str:
    """A name without its letter case, padding, or choice of space, hyphen and underscore."""
    return " ".join(re.split(r"[\s_\ufeff-]+", str(name).casefold())).strip()


def is_blank(cells: list[Any]) -> bool:
    return not any(map(_is_filled, cells))


def _is_filled(cell: Any) -> bool:
    return cell is not None and (not isinstance(cell, str) or bool(cell.strip()))


def split_header(
    origin: str,
    rows: Iterator[NumberedRow],
    has_header: bool | None,
    expected: Collection[str],
    skipped: dict[str, list[int]],
) -> tuple[list[str], bool, Iterator[NumberedRow]]:
    """The columns, whether they come from a header, and the rows. Blank rows are no rows."""
    rows = (row for row in rows if not is_blank(row[1]))
    sample = list(itertools.islice(rows, _ROWS_SAMPLED))
    if not sample:
        raise InputError(f"{origin} is empty; it needs rows with a text, a label and a domain")
    grid = [cells for _, cells in sample]
    width = Counter(map(len, reversed(grid))).most_common(1)[0][0]
    at = None if has_header is False else _header_place(grid, width, expected, has_header)
    if at is None:
        columns = list(map(str, range(width)))
        return (
            columns,
            False,
            _fitted(origin, itertools.chain(sample, rows), columns, skipped, False),
        )
    if at:
        skipped["above the header"] = [number for number, _ in sample[:at]]
    columns = ["" if cell is None else str(cell) for cell in grid[at]]
    return (
        columns,
        True,
        _fitted(origin, itertools.chain(sample[at + 1 :], rows), columns, skipped, width > 1),
    )


def _header_place(
    grid: list[list[Any]], width: int, expected: Collection[str], has_header: bool | None
) -> int | None:
    filled = [sum(map(_is_filled, cells)) for cells in grid]
    usual = Counter(reversed(filled)).most_common(1)[0][0]
    # A title has fewer cells than the rows have. A header may lack one, over the row numbers.
    wide = [
        at for at, n in enumerate(filled[:_MAX_TITLE_ROWS]) if n >= max(usual - 1, 1 + (usual > 1))
    ]
    known = {at: sum(plain(cell) in expected for cell in grid[at]) for at in wide}
    # In a single column, no title can be told from the texts.
    whole = [at for at in wide[: None if usual > 1 else 1] if len(grid[at]) >= width - 1]
    # One cell may equal a known header's by chance, as an id can.
    if found := [at for at in whole if known[at] and _are_names(grid, at, repeats=1)]:
        return max(found, key=known.__getitem__)
    first = next((at for at in wide if filled[at] >= usual), next(iter(wide), 0))
    is_header = first in whole and _are_names(grid, first, repeats=0)
    is_header &= not any(str(cell).strip().isdecimal() for cell in grid[first])
    if usual == 1:
        words = [len(str(cells[0]).split()) for cells in grid]
        is_header &= len(words) > 2 and words[0] == 1 < min(words[1:])
    return first if has_header or is_header else None


def _are_names(grid: list[list[Any]], at: int, repeats: int) -> bool:
    """Says whether a row holds column names, which do not recur down their columns as labels do."""
    own = list(map(plain, grid[at]))
    starts = ([plain(str(cell)[: 2 * _LONGEST_NAME]) for cell in row] for row in grid[at + 1 :])
    others = [cells for cells in starts if cells != own]
    return all(
        len(cell) <= _LONGEST_NAME
        and sum(cells[place : place + 1] == [cell] for cells in others) <= repeats
        for place, cell in enumerate(own)
        if cell
    )


def _fitted(
    origin: str,
    rows: Iterator[NumberedRow],
    columns: list[str],
    skipped: dict[str, list[int]],
    may_repeat: bool,
) -> Iterator[NumberedRow]:
    width, last_short = len(columns), (0, 0)
    for number, cells in rows:
        if cells[1:] == columns[1:] and plain(cells[0]) == plain(columns[0]) and may_repeat:
            skipped.setdefault("the header again", []).append(number)
            continue
        if len(cells) > width:
            if not is_blank(cells[width:]):
                raise InputError(
                    f"{origin}, line {number}: {len(cells)} cells under {width} columns. Put a"
                    " text that holds the separator in double quotes, with its own quotes doubled,"
                    " or name the `delimiter`."
                )
            del cells[width:]
        elif len(cells) < width:
            if last_short == (number - 1, width + 1 - len(cells)) and width > 2:
                raise InputError(
                    f"{origin}, lines {number - 1} and {number} look like the halves of one row."
                    " Put a text with a line break in double quotes, or give each row"
                    f" all {width} cells."
                )
            last_short = (number, len(cells))
            cells += [None] * (width - len(cells))
        yield number, cells
