"""Readers of the suites' files. Each yields (label or None, body, title)."""

from collections.abc import Callable, Iterator
from pathlib import Path
from xml.etree import ElementTree

Row = tuple[str | None, str, str]


def _lines(path: Path) -> list[str]:
    return [line for line in path.read_bytes().decode().split("\n") if line.strip()]


def _ziser_xml(path: Path) -> Iterator[Row]:
    for review in ElementTree.parse(path).getroot():
        title, _, body = (review.text or "").strip().partition("\n")
        yield None, body.strip(), title.strip()


def _text_lines(path: Path) -> Iterator[Row]:
    for line in _lines(path):
        yield None, line.strip(), ""


READERS: dict[str, Callable[[Path], Iterator[Row]]] = {
    "ziser-xml": _ziser_xml,
    "text-lines": _text_lines,
}
