"""Writes files whole or not at all."""

import os
import re
import secrets
import shutil
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

import psutil

from dgsweep.hashing import digest


@contextmanager
def writing_whole(path: Path) -> Iterator[IO[bytes]]:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = partial_path(path)
    try:
        with naming_errors(path):
            with partial.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_whole(path: Path, data: bytes | memoryview) -> None:
    with writing_whole(path) as file:
        file.write(data)


@contextmanager
def naming_errors(path: Path) -> Iterator[None]:
    """A failed write, as on a full disk, names no file, or only the partial one."""
    try:
        yield
    except OSError as error:
        if error.errno and (error.filename is None or ".partial" in str(error.filename)):
            raise OSError(error.errno, os.strerror(error.errno), str(path)) from error
        raise


def partial_path(path: Path) -> Path:
    """A hidden name beside `path` that says which process is writing it."""
    writer = f"{_this_machine()}-{os.getpid()}"
    return path.with_name(f".{path.name[:40]}.{writer}-{secrets.token_hex(4)}.partial")


def remove_abandoned(folder: Path) -> None:
    """Removes the partial files and folders that this machine's dead processes left."""
    pattern = re.compile(rf".*\.{_this_machine()}-(\d+)-\w{{8}}\.partial", re.DOTALL)
    for path in folder.glob(".*.partial"):
        if (found := pattern.fullmatch(path.name)) and not _is_running(int(found[1])):
            with suppress(OSError):
                shutil.rmtree(path) if path.is_dir() else path.unlink()


def _is_running(pid: int) -> bool:
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def _this_machine() -> str:
    return digest(socket.gethostname())[:8]
