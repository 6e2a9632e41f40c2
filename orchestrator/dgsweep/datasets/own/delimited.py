"""Rows of delimited text, in which a stray quote never swallows the rows after it."""

import csv
import itertools
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from functools import partial

from dgsweep.datasets.limits import MAX_TEXT_LENGTH

_DELIMITERS = [",", ";", "\t", "|"]
_LINES_SAMPLED = 2000
_LINES_SNIFFED = 200
_SNIFFED_LENGTH = 30_000


def delimited_rows(
    lines: Iterator[str], delimiter: str | None, doubts: list[int], may_be_prose: bool = False
) -> Iterator[tuple[int, list[str]]]:
    """Each row with the number of its first line. Prose is a text a line, commas and all.

    `doubts` collects the rows read as one whose lines could also be rows of their own.
    """
    csv.field_size_limit(4 * MAX_TEXT_LENGTH)
    sample = list(itertools.islice(lines, _LINES_SAMPLED))
    parser, lines = _Parser(delimiter or _sniff(sample), sample), itertools.chain(sample, lines)
    if may_be_prose and not delimiter and not parser.finds_columns:
        yield from ((number, [line.rstrip("\r\n")]) for number, line in enumerate(lines, start=1))
    else:
        yield from parser.rows(lines, doubts)


def _sniff(sample: list[str]) -> str:
    from clevercsv import Detector

    lines = [line for line in sample if line.strip()][:_LINES_SNIFFED]
    ends = itertools.accumulate(map(len, lines))
    count = max(5, sum(end < _SNIFFED_LENGTH for end in ends))
    text = "".join(lines[:count]).replace("\0", " ")
    dialect = Detector().detect(text, _DELIMITERS, method="consistency")
    # A file of one column has no delimiter, and its commas are text.
    return (dialect and dialect.delimiter) or "\x1f"


class _Parser:
    """Reads RFC 4180, and a line that breaks it as one whose quotes are ordinary characters."""

    def __init__(self, delimiter: str, sample: list[str]) -> None:
        self._delimiter, self._width = delimiter, 0
        self._usual: list[set[str]] = []
        self._numbered: list[bool] = []
        self._is_padded = sum(f'"{delimiter} "' in line for line in sample) > len(sample) / 2
        rows = [cells for _, cells in self.rows(sample, []) if cells]
        self._width = Counter(map(len, rows)).most_common(1)[0][0] if rows else 0
        regular = [cells for cells in rows if len(cells) == self._width]
        # In prose, a space follows each comma.
        is_spaced = sum(c[1][:1] == " " for c in regular if c[1:]) > len(regular) / 2
        self.finds_columns = self._width > 1 and (
            delimiter == "\t" or (len(regular) > 0.8 * len(rows) and not is_spaced)
        )
        columns = list(zip(*regular, strict=True))
        # The values that recur in each column, as labels do.
        self._usual = [{v for v, n in Counter(c).items() if v and n > 1} for c in columns]
        self._numbered = [sum(map(str.isdecimal, c)) >= max(1, len(c) - 1) for c in columns]

    def rows(self, lines: Iterable[str], doubts: list[int]) -> Iterator[tuple[int, list[str]]]:
        fresh, again, taken = iter(lines), deque[str](), list[str]()

        def feed() -> Iterator[str]:
            while line := again.popleft() if again else next(fresh, ""):
                taken.append(line)
                yield line

        read = partial(
            csv.reader, delimiter=self._delimiter, skipinitialspace=self._is_padded, strict=True
        )
        number, reader = 1, read(feed())
        while True:
            try:
                cells = next(reader, None)
                if cells is None:
                    return
                is_stray = self._are_rows(taken, cells) if len(taken) > 1 else False
                if is_stray is None:
                    doubts.append(number)
            except csv.Error:
                is_stray = True
            if is_stray or (self._width == 1 == len(taken) and len(cells or ()) > 1):
                cells = self._literal(taken[0])
                again.extendleft(reversed(taken[1:]))
                del taken[1:]
                reader = read(feed())
            yield number, cells or []
            number += len(taken)
            taken.clear()

    def _literal(self, line: str) -> list[str]:
        line = line.rstrip("\r\n")
        cells = line.split(self._delimiter)
        if len(cells) <= self._width:
            return cells
        if self._width == 1:
            return [line]
        # A quoted cell whose inner quotes were not doubled still shields its delimiters.
        joined: list[str] = []
        for cell in cells:
            if joined and joined[-1].startswith('"') and not joined[-1][1:].endswith('"'):
                joined[-1] += self._delimiter + cell
            else:
                joined.append(cell)
        return joined if len(joined) == self._width else cells

    def _are_rows(self, lines: list[str], cells: list[str]) -> bool | None:
        """Says whether a quoted cell's lines are really rows between two stray quotes; None if
        unsure.
        """
        rows = [self._literal(line) for line in lines if line.strip()]
        width, full = self._width, [row for row in rows if len(row) == self._width]
        if len(cells) != width:
            return len(rows[0]) == width
        # A row may leave out an empty last cell.
        if len(full) < 2 or any(len(row) not in (width - 1, width) for row in rows):
            return False
        if width == 1:
            return None if len(rows) > 2 else False
        if len(rows[0]) == width:
            for usual, is_numbered, values in zip(
                self._usual, self._numbered, zip(*full, strict=True), strict=False
            ):
                filled = [value for value in values if value]
                if len(filled) > 1 and all(
                    v in usual or (is_numbered and v.isdecimal()) for v in filled
                ):
                    return True
            # Texts hold commas, but not the same number of tabs in every line.
            if self._delimiter == "\t":
                return True
        return False if any(f"{self._delimiter} " in cell for cell in cells) else None
