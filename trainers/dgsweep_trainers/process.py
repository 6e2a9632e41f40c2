"""The allocator of a process that trains, and whether the process is ours to change."""

import ctypes
import gc
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4
_is_borrowed = ContextVar("is_borrowed", default=False)


@contextmanager
def borrowed() -> Iterator[None]:
    """The process is a script's or a notebook's, so nothing may be set that cannot be undone."""
    token = _is_borrowed.set(True)
    try:
        yield
    finally:
        _is_borrowed.reset(token)


def is_borrowed() -> bool:
    return _is_borrowed.get()


def keep_freed_memory() -> None:
    """Otherwise glibc returns each large temporary to the kernel, and faults it in again.

    These settings cannot be read back, and setting them ends glibc's own tuning for good.
    """
    if not is_borrowed() and (libc := _glibc()):
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)


def release_memory() -> None:
    """After a large model: the gaps in a heap that is never trimmed grow with every stage."""
    gc.collect()
    if libc := _glibc():
        libc.malloc_trim(0)


def _glibc() -> ctypes.CDLL | None:
    return ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
