"""All of a source's files as one table of text cells, and the part that each column plays."""

import itertools
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from dgsweep.datasets.limits import MAX_BYTES, MAX_ROWS
from dgsweep.datasets.own.columns import (
    DOMAIN_WORDS,
    HEADER_WORDS,
    Profile,
    candidates,
    cell_text,
    column_keys,
    find_column,
    only_candidate,
)
from dgsweep.datasets.own.headers import plain
from dgsweep.datasets.own.locating import domains_of
from dgsweep.datasets.own.settings import BY_FILE, DataSettings, as_tuple
from dgsweep.datasets.own.sheets import Sheet, read_sheets
from dgsweep.errors import InputError, SettingError
from dgsweep.wording import setting_option

_ROWS_AT_ONCE = 10_000


@dataclass(frozen=True)
class Roles:
    """The keys of the columns that hold the text, the label, the domain and the group."""

    text: tuple[str, ...]
    label: str
    # None if each file is a domain.
    domain: str | None
    group: str | None


class Cells:
    def __init__(self, source: DataSettings, files: list[Path]) -> None:
        self._source = source
        named = (*as_tuple(source.text), source.label, source.domain, source.group)
        expected = HEADER_WORDS | {plain(name) for name in named if isinstance(name, str)}
        self.sheets: list[Sheet] = []
        self.file_domains: list[str] = []
        # Each column's name as it is written, by key.
        self.shown: dict[str, str] = {}
        self._batches: list[pa.Table] = []
        self._rows = self._bytes = 0
        lines = []
        for file, domain in zip(files, domains_of(files), strict=True):
            for sheet in read_sheets(file, source, expected):
                self.sheets.append(sheet)
                self.file_domains.append(sheet.name or domain)
                lines.append(self._take(sheet))
        if not self._rows:
            raise InputError(f"{source.path} has a header and no rows")
        self.table = pa.concat_tables(self._batches, promote_options="default")
        self._batches.clear()
        self.lines = np.concatenate(lines)
        self.sheet_numbers = np.repeat(range(len(lines)), list(map(len, lines)))

    def place(self, row: int) -> str:
        return f"{self.sheets[self.sheet_numbers[row]].origin}:{self.lines[row]}"

    def unmerged(self, key: str) -> pa.ChunkedArray:
        """A column in which a cell merged downwards holds for all its rows. Texts are not read
        this way, which would make copies of them."""
        if not any(sheet.merges for sheet in self.sheets):
            return self.table[key]
        origins = np.arange(len(self.table))
        for number, sheet in enumerate(self.sheets):
            keys, rows = column_keys(sheet.columns), np.flatnonzero(self.sheet_numbers == number)
            lines = self.lines[rows]
            for merge in (merge for merge in sheet.merges if keys[merge.column] == key):
                start, end = lines.searchsorted([merge.first_row, merge.last_row + 1])
                # One that starts in the header or above it is no value.
                if start < end and lines[start] == merge.first_row:
                    origins[rows[start:end]] = rows[start]
        return self.table[key].take(origins)

    def roles(self) -> Roles:
        source, keys = self._source, self.table.column_names
        shown = {key: self.shown[key] for key in keys}
        is_by_file = plain(source.domain) == BY_FILE and BY_FILE not in keys
        chosen = {
            role: [find_column(role, name, keys, list(shown.values())) for name in as_tuple(asked)]
            for role in ("text", "label", "domain", "group")
            if (asked := getattr(source, role)) is not None
            and not (role == "domain" and is_by_file)
        }
        used = [key for role, own in chosen.items() if role != "group" for key in own]
        if twice := [key for key in used if used.count(key) > 1]:
            raise SettingError(("data",), f"the column {shown[twice[0]]!r} is given two parts")
        taken = {*used, *chosen.get("group", [])}
        free = {key: Profile.of(self.unmerged(key)) for key in keys if key not in taken}
        several = len(self.sheets) > 1
        wanted = [r for r in ("text", "label", "domain") if not chosen.get(r)]
        wanted = [role for role in wanted if role != "domain" or not several]
        while wanted:
            # The plainest first: once a column has its part, another may be the only one left.
            found = {role: candidates(role, free) for role in wanted}
            role = next((role for role in wanted if len(found[role]) == 1), wanted[0])
            chosen[role] = [only_candidate(role, found[role], shown)]
            del free[chosen[role][0]]
            wanted.remove(role)
        if several and source.domain is None:
            chosen["domain"] = self._domain_beside_files(free)
        self._check_files(chosen)
        domain, group = (next(iter(chosen.get(role, [])), None) for role in ("domain", "group"))
        return Roles(tuple(chosen["text"]), chosen["label"][0], domain, group)

    def _domain_beside_files(self, free: dict[str, Profile]) -> list[str]:
        """With several files, each is a domain unless a column says that it is."""
        names = {name.casefold() for name in self.file_domains}
        if "domain" in free or len(names) == 1:
            return [only_candidate("domain", candidates("domain", free), self.shown)]
        # Files that are only numbered may be pieces of one table.
        are_pieces = len({re.sub(r"\d+", "", name) for name in names}) == 1
        found = [
            key
            for key, profile in free.items()
            if profile.is_grouping and (are_pieces or DOMAIN_WORDS.intersection(key.split()))
        ]
        # A column with one value a file says what the files do.
        if found := [key for key in found if not self._follows_files(key)]:
            name = self.shown[found[0]]
            raise SettingError(
                ("data",),
                f"the domain could be each file or the column {name!r}; say which"
                f" with --set data.domain={BY_FILE} or {setting_option('domain', name)}",
            )
        return []

    def _follows_files(self, key: str) -> bool:
        pairs = pa.table({"file": self.sheet_numbers, "value": self.unmerged(key)})
        return len(pairs.group_by(pairs.column_names).aggregate([])) <= len(self.sheets)

    def _check_files(self, chosen: dict[str, list[str]]) -> None:
        """Refuses a file that lacks a chosen column. One of unlabelled text may lack the label."""
        each = [set(column_keys(sheet.columns)) for sheet in self.sheets]
        labelled = set().union(*(keys for keys in each if chosen["label"][0] in keys))
        for sheet, keys in zip(self.sheets, each, strict=True):
            for role, needed in chosen.items():
                if keys.issuperset(needed) or (role == "label" and keys <= labelled):
                    continue
                raise InputError(
                    f"{sheet.origin} has no {role} column {self.shown[needed[0]]!r}, which other"
                    f" files have; its columns are {', '.join(map(repr, sheet.columns))}"
                )

    def _take(self, sheet: Sheet) -> np.ndarray:
        """Adds its rows, and gives their line numbers."""
        keys, lines = column_keys(sheet.columns), [np.zeros(0, np.int32)]
        for key, name in zip(keys, sheet.columns, strict=True):
            self.shown.setdefault(key, name.strip() if key == plain(name) else key)
        while batch := list(itertools.islice(sheet.rows, _ROWS_AT_ONCE)):
            numbers, rows = zip(*batch, strict=True)
            lines.append(np.array(numbers, np.int32))
            columns = [text_array(values) for values in zip(*rows, strict=True)]
            self._batches.append(pa.table(columns, keys))
            self._rows += len(batch)
            self._bytes += self._batches[-1].nbytes
            if self._rows > MAX_ROWS or self._bytes > MAX_BYTES:
                raise InputError(
                    f"{self._source.path} is over the limit of {MAX_ROWS:,} rows or"
                    f" {MAX_BYTES / 1e9:.0f} GB of cells; take a sample of it"
                )
        return np.concatenate(lines)


def text_array(values: tuple[Any, ...] | list[Any]) -> pa.Array:
    try:
        return pa.array(values, pa.large_string())
    except (pa.ArrowException, UnicodeError):
        # JSON can hold half of a surrogate pair, as in a text cut off inside an emoji.
        texts = (text and text.encode(errors="replace") for text in map(cell_text, values))
        return pa.array(texts, pa.large_string())
