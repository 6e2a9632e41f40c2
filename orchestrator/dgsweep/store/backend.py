"""What a store needs of the place that holds it."""

from abc import ABC, abstractmethod
from collections.abc import Sequence


class Files(ABC):
    """Files by relative path, such as `records/KEY.parquet`. Any failure is an `OSError`."""

    # How many calls are worth making at once, from threads.
    concurrency = 1

    @abstractmethod
    def read(self, path: str) -> bytes | None:
        """Returns the file's content, or None if there is no such file."""

    @abstractmethod
    def write(self, path: str, data: bytes | memoryview) -> None:
        """Writes a file so that readers see the old content or the new, and never a part."""

    def write_parts(self, path: str, parts: Sequence[memoryview]) -> None:
        """As `write`, for a file that is better not put together in memory."""
        self.write(path, b"".join(parts))

    @abstractmethod
    def list(self, folder: str) -> set[str]:
        """The names of the files directly in a folder, which need not exist."""

    @abstractmethod
    def delete(self, path: str) -> None:
        """Deletes a file, which need not exist."""
