"""Rows of delimited text, in which a stray quote never swallows the rows after it."""

import csv
import itertools
from collections import Counter, deque
from collections.abc import Iterable, Iterator

from dgsweep.datasets.limits import MAX_TEXT_LENGTH

_DELIMITERS = [",", ";", "\t", "|"]
_LINES_SAMPLED = 2000
_LINES_SNIFFED = 200
_SNIFFED_LENGTH = 30_000


def delimited_rows(
    lines: Iterator[str], delimiter: str | None, may_be_prose: bool = False
) -> Iterator[tuple[int, list[str]]]:
    """Each row with the number of its first line. Prose is a text a line, commas and all."""
    csv.field_size_limit(4 * MAX_TEXT_LENGTH)
    sample = list(itertools.islice(lines, _LINES_SAMPLED))
    parser, lines = _Parser(delimiter or _sniff(sample), sample), itertools.chain(sample, lines)
    if may_be_prose and not delimiter and not parser.finds_columns:
        yield from ((number, [line.rstrip("\r\n")]) for number, line in enumerate(lines, start=1))
    else:
        yield from parser.rows(lines)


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
        rows = [cells for _, cells in self.rows(sample) if cells]
        self._width = Counter(map(len, rows)).most_common(1)[0][0] if rows else 0
        regular = [cells for cells in rows if len(cells) == self._width]
        self.finds_columns = self._width > 1 and (
            delimiter == "\t" or len(regular) > 0.8 * len(rows)
        )
        columns = zip(*regular, strict=True)
        # The values that recur in each column, as labels do.
        self._usual = [{v for v, n in Counter(c).items() if v and n > 1} for c in columns]

    def rows(self, lines: Iterable[str]) -> Iterator[tuple[int, list[str]]]:
        fresh, again, taken = iter(lines), deque[str](), list[str]()

        def feed() -> Iterator[str]:
            while line := again.popleft() if again else next(fresh, ""):
                taken.append(line)
                yield line

        number, reader = 1, csv.reader(feed(), delimiter=self._delimiter, strict=True)
        while True:
            try:
                cells = next(reader, None)
                if cells is None:
                    return
                is_stray = len(taken) > 1 and self._are_rows(taken, cells)
            except csv.Error:
                is_stray = True
            if is_stray:
                cells = self._literal(taken[0])
                again.extendleft(reversed(taken[1:]))
                del taken[1:]
                reader = csv.reader(feed(), delimiter=self._delimiter, strict=True)
            yield number, cells or []
            number += len(taken)
            taken.clear()

    def _literal(self, line: str) -> list[str]:
        line = line.rstrip("\r\n")
        cells = line.split(self._delimiter)
        if len(cells) <= self._width:
            return cells
        # A quoted cell whose inner quotes were not doubled still shields its delimiters.
        joined: list[str] = []
        for cell in cells:
            if joined and joined[-1].startswith('"') and not joined[-1][1:].endswith('"'):
                joined[-1] += self._delimiter + cell
            else:
                joined.append(cell)
        return joined if len(joined) == self._width else cells

    def _are_rows(self, lines: list[str], cells: list[str]) -> bool:
        """Whether the lines of what reads as one row are rows, between two stray quotes."""
        rows = [self._literal(line) for line in lines if line.strip()]
        if len(rows[0]) != self._width:
            return False
        if len(cells) != self._width:
            return True
        return all(len(row) == self._width for row in rows) and any(
            all(row[at] in usual for row in rows) for at, usual in enumerate(self._usual)
        )
