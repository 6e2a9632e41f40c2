"""Waits out passing storage trouble, such as S3 errors or a disk that is full for a moment."""

import time
from collections.abc import Callable, Sequence
from typing import Any

from dgsweep.store.backend import Files

PAUSES = (0.1, 0.3, 1, 2, 4, 8, 15, 30)


class StorageError(OSError):
    """The store stayed out of reach. No stage is at fault."""


class RetryingFiles(Files):
    def __init__(self, files: Files) -> None:
        self._files, self.concurrency = files, files.concurrency

    def read(self, path: str) -> bytes | None:
        return _with_retries(self._files.read, path)

    def write(self, path: str, data: bytes | memoryview) -> None:
        _with_retries(self._files.write, path, data)

    def write_parts(self, path: str, parts: Sequence[memoryview]) -> None:
        _with_retries(self._files.write_parts, path, parts)

    def list(self, folder: str) -> set[str]:
        return _with_retries(self._files.list, folder)

    def delete(self, path: str) -> None:
        _with_retries(self._files.delete, path)


def _with_retries(call: Callable[..., Any], path: str, *arguments: Any) -> Any:
    pauses = iter(PAUSES)
    while True:
        try:
            return call(path, *arguments)
        except OSError as error:
            if (pause := next(pauses, None)) is None:
                raise StorageError(f"{path}: {error.strerror or error}") from error
            time.sleep(pause)
