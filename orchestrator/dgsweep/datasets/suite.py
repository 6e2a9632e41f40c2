"""What a sweep needs of its data."""

from abc import abstractmethod
from typing import ClassVar

from dgsweep.datasets.dataset import Dataset
from dgsweep.datasets.downloads import Download
from dgsweep.datasets.splits import Shares
from dgsweep_trainers.settings import Settings


class Suite(Settings):
    name: ClassVar[str]
    default_vectors: ClassVar[str] = "glove-840b"

    @abstractmethod
    def describe(self) -> str:
        """Returns the description that is shown with every result."""

    @abstractmethod
    def domain_names(self) -> tuple[str, ...]:
        """Returns the domains that have labels. A built-in suite needs no download for this."""

    @abstractmethod
    def dataset(self, shares: Shares) -> Dataset: ...

    def downloads(self) -> list[Download]:
        return []

    def default_sources(self) -> tuple[str, ...] | None:
        """Returns the sources of a sweep that names none. None holds each domain out in turn."""
        return None
