"""A table, apart from any way of printing it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self


@dataclass(frozen=True)
class ScoreCell:
    """A score in a table: the mean over seeds, their standard deviation and their number."""

    mean: float | None = None
    spread: float | None = None
    count: int = 0
    bold: bool = False
    # What is missing or suspect, such as "2 failed".
    remark: str = ""
    published: float | None = None

    @property
    def figure(self) -> str:
        if self.mean is None:
            return "" if self.remark else "–"
        return f"{round(self.mean, 1) or 0:.1f}".replace("-", "−")

    @property
    def detail(self) -> str:
        spread = "" if self.spread is None else f" ± {self.spread:.1f}"
        return spread + (f" ({self.count})" if self.count else "")

    @property
    def aside(self) -> str:
        parts = [self.remark, "" if self.published is None else f"[{self.published:.2f}]"]
        return " ".join(filter(None, parts))

    def __str__(self) -> str:
        return f"{self.figure}{self.detail} {self.aside}".strip()


class Figure(str):
    """A rounded number or interval, which keeps its exact values for CSV."""

    exact: dict[str, float]

    def __new__(cls, text: str, **exact: float) -> Self:
        figure = super().__new__(cls, text)
        figure.exact = exact
        return figure


@dataclass(frozen=True, kw_only=True)
class Table:
    # Unique in a report, and safe in a file name or a link.
    key: str = ""
    title: str
    header: list[str]
    rows: list[list[ScoreCell | str]]
    notes: list[str] = field(default_factory=list)
    # How many columns, from the left, are words and not numbers.
    text_columns: int = 1


def header_of(before: Sequence[str], names: Sequence[str], after: Sequence[str] = ()) -> list[str]:
    """A header with users' names among its own words. A name that repeats a word is quoted."""
    words, taken = {*before, *after}, {*before, *names, *after}

    def distinct(name: str) -> str:
        quoted = f"'{name}'"
        return distinct(quoted) if quoted in taken else quoted

    return [*before, *(distinct(name) if name in words else name for name in names), *after]
