"""Labels a file's rows, a batch at a time."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa

from dgsweep.datasets.own.cells import text_array
from dgsweep.datasets.own.columns import (
    HEADER_WORDS,
    Profile,
    candidates,
    column_keys,
    find_column,
    joined_text,
)
from dgsweep.datasets.own.headers import plain
from dgsweep.datasets.own.sheets import Form, Sheet, read_sheets
from dgsweep.errors import InputError
from dgsweep.serving.classifier import Classifier

Batch = list[list[Any]]
_ROWS_AT_ONCE = 4096


@dataclass(frozen=True)
class Labelled:
    sheet: Sheet
    text_columns: list[str]
    # The columns after the sheet's own: the class, then the probability of each.
    added: list[str]
    batches: Iterator[Batch]
    labels: list[str]
    read_again: Callable[[], Sheet]
    # Whether CSV cells that a spreadsheet would run are written as they are.
    verbatim: bool = True
    # What the user must be told of the output.
    notes: Sequence[str] = ()


def labelled(model: Classifier, path: Path, form: Form, asked: Sequence[str]) -> Labelled:
    expected = HEADER_WORDS | {plain(n) for n in asked or model.text_columns if not n.isdecimal()}

    def read() -> Sheet:
        sheet, *others = read_sheets(path, form, expected)
        if others:
            raise InputError(f"{path} has several sheets; name one with --sheet")
        return sheet

    sheet = read()
    rows = (cells for _, cells in sheet.rows)
    first = list(itertools.islice(rows, _ROWS_AT_ONCE))
    places = _text_places(model, sheet, first, asked)
    names = ["prediction", *(f"probability_{label}" for label in model.labels)]
    later = iter(lambda: list(itertools.islice(rows, _ROWS_AT_ONCE)), [])
    batches = (_label(model, batch, places) for batch in itertools.chain([first], later))
    texts, added = [sheet.columns[at] for at in places], free_names(names, sheet.columns)
    return Labelled(sheet, texts, added, batches, model.labels, read)


def free_names(names: list[str], taken: list[str]) -> list[str]:
    while set(map(plain, names)) & set(map(plain, taken)):
        names = [f"new_{name}" for name in names]
    return names


def _text_places(model: Classifier, sheet: Sheet, rows: Batch, asked: Sequence[str]) -> list[int]:
    keys, trained = column_keys(sheet.columns), list(map(plain, model.text_columns))
    if asked:
        return [keys.index(find_column("text", name, keys, sheet.columns)) for name in asked]
    if trained and sheet.has_header and set(trained) <= set(keys):
        return list(map(keys.index, trained))
    if len(keys) == 1 or not rows:
        return [0]
    columns = (pa.chunked_array([text_array(cells)]) for cells in zip(*rows, strict=True))
    found = candidates("text", dict(zip(keys, map(Profile.of, columns), strict=True)))
    # A model of a title and a body must not quietly get one of them.
    if len(found) != 1 or (len(trained) > 1 and set(trained) & set(keys)):
        raise InputError(
            f"{sheet.origin}: say which column holds the text, with --text. The columns are"
            f" {', '.join(map(repr, sheet.columns))}"
        )
    return [keys.index(found[0])]


def _label(model: Classifier, rows: Batch, places: list[int]) -> Batch:
    """Adds a class and probabilities to each row. A row without text gets empty ones."""
    texts = joined_text([text_array([row[at] for row in rows]) for at in places])
    found = model.of_cleaned(texts)
    for row, label, each in zip(rows, model.likeliest(found), found.round(6).tolist(), strict=True):
        row += [label, *(each if label else [None] * len(each))]
    return rows
