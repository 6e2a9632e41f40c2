"""The data sets that come with dgsweep."""

import json
from abc import abstractmethod
from collections import Counter
from collections.abc import Iterator
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any, ClassVar

from pydantic import Field

from dgsweep.datasets.blitzer import read_release
from dgsweep.datasets.corpus import Corpus, Review
from dgsweep.datasets.dataset import Dataset, build_dataset
from dgsweep.datasets.demo import demo_domains, demo_reviews
from dgsweep.datasets.downloads import Download
from dgsweep.datasets.own.suite import OwnData
from dgsweep.datasets.readers import READERS
from dgsweep.datasets.splits import Shares
from dgsweep.datasets.suite import Suite
from dgsweep.errors import SettingError

_AMAZON_SOURCES = ("books", "dvd", "electronics", "kitchen")
_FULL_ARCHIVE = Download(
    "unprocessed.tar.gz",
    "https://www.cs.jhu.edu/~mdredze/datasets/sentiment/unprocessed.tar.gz",
    bytes=1_500_000_000,
    alternative="Or give its place: --set data.path=FILE.",
)
_FULL_DOMAINS = (
    "apparel automotive baby beauty books camera_photo cell_phones_service computer_video_games dvd"
    " electronics gourmet_food grocery health_personal_care jewelry_watches kitchen magazines music"
    " musical_instruments office_products outdoor_living software sports_outdoors tools_hardware"
    " toys_games video"
)


class BuiltIn(Suite):
    description: ClassVar[str]

    @abstractmethod
    def read(self) -> Iterator[Review]: ...

    def describe(self) -> str:
        return self.description

    def dataset(self, shares: Shares) -> Dataset:
        return build_dataset(Corpus.of(self.read()), shares)


class Demo(BuiltIn):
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


class PinnedSuite(BuiltIn):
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


class AmazonUnseen(PinnedSuite):
    name = "amazon-unseen"
    description = (
        "Amazon reviews (Blitzer et al., 2007); the ten further categories are tokenised,"
        " lower-case and without titles (Liu, Qiu and Huang, 2017)"
    )
    collections = ("blitzer", "unseen")

    def default_sources(self) -> tuple[str, ...]:
        return _AMAZON_SOURCES


class Diverse(PinnedSuite):
    name = "diverse"
    description = (
        "2,000 balanced reviews each of airlines, Amazon products, IMDb films and Yelp restaurants"
    )
    collections = ("blitzer", "diverse")

    def domain_names(self) -> tuple[str, ...]:
        return ("airline", "amazon", "imdb", "yelp")

    def entries(self) -> list[dict[str, Any]]:
        return [entry for entry in super().entries() if entry["format"] != "text-lines"]

    def read(self) -> Iterator[Review]:
        """The first 1,000 of each label; Amazon's come equally from its four categories."""
        taken: Counter[tuple[str, str | None]] = Counter()
        sample = []
        for review in super().read():
            is_amazon = review.domain in _AMAZON_SOURCES
            taken[review.domain, review.label] += 1
            if taken[review.domain, review.label] <= (250 if is_amazon else 1000):
                sample.append(review._replace(domain="amazon") if is_amazon else review)
        return iter(sorted(sample, key=lambda review: review.domain))


class ReviewFolders(BuiltIn):
    """Any of Blitzer's releases that has running text, as a folder or an archive."""

    name = "reviews"
    description = "reviews in the format of Blitzer, Dredze and Pereira (2007)"

    path: str | None = None

    def domain_names(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(review.domain for review in self.read()))

    def read(self) -> Iterator[Review]:
        if self.path is None:
            raise SettingError(["data"], "needs the `path` of a folder or an archive")
        return iter(read_release(Path(self.path)))


class AmazonFull(ReviewFolders):
    name = "amazon-full"
    description = "the 25 Amazon categories of Blitzer, Dredze and Pereira (2007), version 2"

    def domain_names(self) -> tuple[str, ...]:
        if any(file.needs_network for file in self.downloads()):
            return tuple(_FULL_DOMAINS.split())
        return super().domain_names()

    def downloads(self) -> list[Download]:
        return [] if self.path else [_FULL_ARCHIVE]

    def read(self) -> Iterator[Review]:
        return iter(read_release(Path(self.path) if self.path else _FULL_ARCHIVE.fetch()))

    def default_sources(self) -> tuple[str, ...] | None:
        return _AMAZON_SOURCES if set(_AMAZON_SOURCES) < set(self.domain_names()) else None


SUITES: dict[str, type[Suite]] = {
    suite.name: suite
    for suite in (Demo, Amazon, AmazonUnseen, AmazonFull, Diverse, ReviewFolders, OwnData)
}


@cache
def _pinned_files() -> list[dict[str, Any]]:
    return json.loads(files(__package__).joinpath("suite_files.json").read_bytes())


def _download(entry: dict[str, Any]) -> Download:
    return Download(entry["name"], entry["url"], entry["bytes"], entry["sha256"])
