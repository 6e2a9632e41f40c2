"""Blitzer's own releases: a folder, or an archive of one, with .review files for each domain."""

import gzip
import html
import itertools
import lzma
import os
import re
import tarfile
import zlib
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import IO

import pyarrow as pa

from dgsweep.datasets.cache import cached_table, file_digests
from dgsweep.datasets.corpus import Review
from dgsweep.errors import InputError
from dgsweep.hashing import digest

# The release itself has at most this many of each label in a domain's positive and negative files.
_LABELLED_FROM_ALL = 1000
_UNLABELLED = 2000
_KINDS = ("positive", "negative", "unlabeled", "all")
_FIELDS = ("rating", "title", "review_text")
_BAG_OF_WORDS = re.compile(r"\S+:\d+ .*#label#:")


def is_release(path: Path) -> bool:
    if path.is_dir():
        return bool(_review_files(path))
    return any(suffix.lower() in (".tar", ".tgz") for suffix in path.suffixes)


def read_release(path: Path) -> list[Review]:
    """Returns the reviews in order of domain. They are cached, as the archive is slow to read."""
    if not path.exists():
        raise InputError(f"there is no folder or archive {path}")
    files = _review_files(path) if path.is_dir() else [path]

    def read() -> pa.Table:
        return pa.Table.from_pylist([review._asdict() for review in _read(path, files)])

    table = cached_table(digest("blitzer", 1, list(map(str, files))), read, file_digests(files))
    return [Review(**row) for row in table.to_pylist()]


def _review_files(folder: Path) -> list[Path]:
    walk = os.walk(folder, followlinks=True)
    return sorted(Path(root, name) for root, _, names in walk for name in names if _kind(name))


def _read(path: Path, files: list[Path]) -> list[Review]:
    found: dict[str, dict[str, list[Review]]] = {}
    try:
        for name, file in _in_folder(files) if path.is_dir() else _in_archive(path):
            domain, kind = _domain(name.parent.name), _kind(name.name) or ""
            if kind in found.setdefault(domain, {}):
                raise InputError(
                    f"{path} has two folders for the domain {domain}; give one release"
                )
            found[domain][kind] = _reviews(file, name, domain, kind)
    except (tarfile.TarError, EOFError, gzip.BadGzipFile, zlib.error, lzma.LZMAError) as error:
        raise InputError(
            f"{path} is neither a folder of .review files nor a whole tar archive of one"
        ) from error
    reviews = []
    for domain, kinds in sorted(found.items()):
        labelled = kinds.get("positive", []) + kinds.get("negative", [])
        if not (kinds.get("positive") and kinds.get("negative")):
            labelled = kinds.get("all", labelled)
        if len(labels := {review.label for review in labelled}) == 1:
            raise InputError(f"in {path}, the domain {domain} has only {labels.pop()} reviews")
        reviews += labelled + kinds.get("unlabeled", []) if labelled else []
    if len({review.domain for review in reviews}) < 2:
        raise InputError(
            f"{path} needs at least two domains, each a folder with positive.review and"
            f" negative.review, or all.review, uncompressed; found {', '.join(found) or 'none'}."
            " The bag-of-words releases (processed_acl, processed_stars) have no running text."
        )
    return reviews


def _in_folder(files: list[Path]) -> Iterator[tuple[PurePosixPath, IO[bytes]]]:
    for path in files:
        with path.open("rb") as file:
            yield PurePosixPath(path), file


def _in_archive(path: Path) -> Iterator[tuple[PurePosixPath, IO[bytes]]]:
    with tarfile.open(path) as archive:
        for member in archive:
            name = PurePosixPath(member.name)
            if member.isfile() and _kind(name.name) and (file := archive.extractfile(member)):
                yield name, file
        # tarfile takes damage for the archive's end, and a compressed one's checksum comes last.
        while archive.fileobj.read(2**20):
            pass


def _kind(file_name: str) -> str | None:
    return next((kind for kind in _KINDS if file_name.lower() == f"{kind}.review"), None)


def _domain(folder: str) -> str:
    name = re.sub(r"_(&|and)_", "_", folder.lower())
    return "kitchen" if name == "kitchen_housewares" else name


def _reviews(file: IO[bytes], name: PurePosixPath, domain: str, kind: str) -> list[Review]:
    def review(fields: dict[str, str], label: str | None) -> Review:
        return Review(domain, label, fields.get("review_text", ""), fields.get("title", ""))

    entries = _entries(file, name)
    if kind == "unlabeled":
        return [review(fields, None) for fields in itertools.islice(entries, _UNLABELLED)]
    if kind != "all":
        return [review(fields, kind) for fields in entries]
    by_label: dict[str, list[Review]] = {"positive": [], "negative": []}
    for fields in entries:
        stars = fields.get("rating", "3")[:1]
        if stars in ("1", "2", "4", "5"):
            label = "positive" if stars > "3" else "negative"
            if len(by_label[label]) < _LABELLED_FROM_ALL:
                by_label[label].append(review(fields, label))
        if min(map(len, by_label.values())) == _LABELLED_FROM_ALL:
            break
    return by_label["positive"] + by_label["negative"]


def _entries(file: IO[bytes], name: PurePosixPath) -> Iterator[dict[str, str]]:
    """Yields each review's fields. An XML parser fails on bare ampersands and control bytes."""
    fields: dict[str, str] | None = None
    lines: list[str] = []
    tag, count, has_text = None, 0, False
    for raw in file:
        line = raw.decode("utf-8-sig", errors="replace").strip()
        has_text = has_text or bool(line)
        if tag:
            if line != f"</{tag}>":
                lines.append(line)
            elif fields is not None:
                fields[tag], tag = html.unescape("\n".join(lines).strip()), None
        elif line == "<review>":
            fields = {}
        elif fields is None:
            if _BAG_OF_WORDS.match(line):
                raise InputError(
                    f"{name} is from the bag-of-words release (processed_acl), which has word"
                    " counts and no running text; use domain_sentiment_data.tar.gz or"
                    " unprocessed.tar.gz"
                )
        elif line == "</review>":
            yield fields
            fields, count = None, count + 1
        elif line[1:-1] in _FIELDS and line[0] == "<":
            tag, lines = line[1:-1], []
    if fields is not None:
        raise InputError(f"{name} is cut off in review {count + 1}")
    if has_text and not count:
        raise InputError(f"{name} holds no <review> entries")
