"""The data sets that come with dgsweep."""

import json
from abc import abstractmethod
from collections.abc import Iterator
from functools import cache
from importlib.resources import files
from typing import Any, ClassVar

from pydantic import Field

from dgsweep.datasets.dataset import Review
from dgsweep.datasets.demo import demo_domains, demo_reviews
from dgsweep.datasets.downloads import Download
from dgsweep.datasets.readers import READERS
from dgsweep_trainers.settings import Settings


class Suite(Settings):
    name: ClassVar[str]
    # Shown with every result.
    description: ClassVar[str]
    default_vectors: ClassVar[str] = "glove-840b"
    default_sources: ClassVar[tuple[str, ...] | None] = None

    @abstractmethod
    def domain_names(self) -> tuple[str, ...]:
        """Known without downloading anything."""

    @abstractmethod
    def read(self) -> Iterator[Review]: ...

    def downloads(self) -> list[Download]:
        return []


class Demo(Suite):
    name = "demo"
    description = "synthetic reviews from a seeded generator; they say nothing about real text"
    default_vectors = "random"

    domains: int = Field(4, ge=2, le=1000)
    reviews: int = Field(600, ge=20, le=250_000)
    classes: int = Field(2, ge=2, le=100)

    def domain_names(self) -> tuple[str, ...]:
        return demo_domains(self.domains)

    def read(self) -> Iterator[Review]:
        return demo_reviews(self.domains, self.reviews, self.classes)


class PinnedSuite(Suite):
    """A suite made of files listed, with their URLs and hashes, in suite_files.json."""

    collections: ClassVar[tuple[str, ...]]

    def domain_names(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(entry["domain"] for entry in self.entries()))

    def downloads(self) -> list[Download]:
        return [_download(entry) for entry in self.entries()]

    def read(self) -> Iterator[Review]:
        for entry in self.entries():
            for label, body, title in READERS[entry["format"]](_download(entry).fetch()):
                yield Review(entry["domain"], label or entry.get("label"), body, title)

    def entries(self) -> list[dict[str, Any]]:
        return [entry for entry in _pinned_files() if entry["suite"] in self.collections]


class Amazon(PinnedSuite):
    name = "amazon"
    description = "Amazon reviews with their titles (Blitzer, Dredze and Pereira, 2007)"
    collections = ("blitzer",)


SUITES: dict[str, type[Suite]] = {suite.name: suite for suite in (Demo, Amazon)}


@cache
def _pinned_files() -> list[dict[str, Any]]:
    return json.loads(files(__package__).joinpath("suite_files.json").read_bytes())


def _download(entry: dict[str, Any]) -> Download:
    return Download(entry["name"], entry["url"], entry["bytes"], entry["sha256"])
