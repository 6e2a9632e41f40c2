"""A store's files in a folder."""

from collections.abc import Sequence
from pathlib import Path

from dgsweep.files import write_whole, writing_whole
from dgsweep.store.backend import Files


class LocalFiles(Files):
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def read(self, path: str) -> bytes | None:
        try:
            return (self._folder / path).read_bytes()
        except (FileNotFoundError, NotADirectoryError):
            return None

    def write(self, path: str, data: bytes | memoryview) -> None:
        write_whole(self._folder / path, data)

    def write_parts(self, path: str, parts: Sequence[memoryview]) -> None:
        with writing_whole(self._folder / path) as file:
            file.writelines(parts)

    def list(self, folder: str) -> set[str]:
        # Files that are still being written start with a dot.
        return {path.name for path in (self._folder / folder).glob("[!.]*") if path.is_file()}

    def delete(self, path: str) -> None:
        (self._folder / path).unlink(missing_ok=True)
