"""Readers of the suites' files. Each yields (label or None, body, title)."""

import csv
import pickletools
from collections.abc import Callable, Iterator
from pathlib import Path
from xml.etree import ElementTree

SuiteRow = tuple[str | None, str, str]
_POLARITY = ("negative", "positive")


def _lines(path: Path) -> list[str]:
    return [line for line in path.read_bytes().decode().split("\n") if line.strip()]


def _ziser_xml(path: Path) -> Iterator[SuiteRow]:
    for review in ElementTree.parse(path).getroot():
        title, _, body = (review.text or "").strip().partition("\n")
        yield None, body.strip(), title.strip()


def _text_lines(path: Path) -> Iterator[SuiteRow]:
    for line in _lines(path):
        yield None, line.strip(), ""


def _label_tab_text(path: Path) -> Iterator[SuiteRow]:
    for line in _lines(path):
        label, text = line.split("\t", 1)
        yield _POLARITY[int(label)], text.strip(), ""


def _pickle_lists(path: Path) -> Iterator[SuiteRow]:
    """A pickled pair of lists, read from its opcodes so that nothing in it can run."""
    values = [(code.name, value) for code, value, _ in pickletools.genops(path.read_bytes())]
    texts = [str(value) for name, value in values if name == "BINUNICODE"]
    labels = [_POLARITY[value or 0] for name, value in values if name == "BININT1"]
    for label, text in zip(labels, texts, strict=True):
        yield label, text, ""


def _imdb_tsv(path: Path) -> Iterator[SuiteRow]:
    for row in _csv_rows(path, "\t"):
        yield row["Sentiment"].lower(), row["Text"].replace("<br />", "\n"), ""


def _yelp_restaurants(path: Path) -> Iterator[SuiteRow]:
    for row in _csv_rows(path, ","):
        stars = float(row["label2"].rpartition(" ")[2])
        if row["label1"] == "Business Category: Restaurants" and stars != 3:
            yield _POLARITY[stars > 3], row["text"], ""


def _csv_rows(path: Path, delimiter: str) -> Iterator[dict[str, str]]:
    with path.open(encoding="utf-8", newline="") as file:
        yield from csv.DictReader(file, delimiter=delimiter)


READERS: dict[str, Callable[[Path], Iterator[SuiteRow]]] = {
    "ziser-xml": _ziser_xml,
    "text-lines": _text_lines,
    "label-tab-text": _label_tab_text,
    "pickle-lists": _pickle_lists,
    "imdb-tsv": _imdb_tsv,
    "yelp-csv": _yelp_restaurants,
}
