"""Tunes the memory allocator of a process that trains, unless the process is a user's own."""

import ctypes
import gc
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache

import psutil

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_MMAP_MAX = -1, -3, -4
_FULL = 0.7
_is_borrowed = ContextVar("is_borrowed", default=False)


@contextmanager
def borrowed() -> Iterator[None]:
    """Marks the process as a user's script or notebook, in which no lasting setting is changed."""
    token = _is_borrowed.set(True)
    try:
        yield
    finally:
        _is_borrowed.reset(token)


def is_borrowed() -> bool:
    return _is_borrowed.get()


def keep_freed_memory() -> None:
    """Stops glibc from returning each large temporary to the kernel and faulting it in again.

    These settings cannot be read back, and setting them ends glibc's own tuning for good.
    """
    _set_allocator({_M_MMAP_MAX: 0, _M_TRIM_THRESHOLD: 2**31 - 1})


def _set_allocator(settings: dict[int, int]) -> None:
    if not is_borrowed() and (libc := _glibc()):
        for setting in settings.items():
            libc.mallopt(*setting)


def release_memory() -> None:
    """Returns free memory to the kernel. Without it, a heap's gaps grow with every stage."""
    gc.collect()
    _trim()


class Heap:
    """Limits heap fragmentation, which steps of varying shapes would grow past any estimate."""

    def __init__(self, room: float) -> None:
        self._room, self._settled = room, _resident()

    def trim_if_grown(self) -> None:
        """Returns free pages to the kernel once the heap has grown by most of its room."""
        if _resident() - self._settled > _FULL * self._room:
            _trim()
            self._settled = _resident()

    def leave_no_gaps(self) -> None:
        """Maps each large block separately, which is slower, until `keep_freed_memory`."""
        _set_allocator({_M_MMAP_MAX: 2**16, _M_MMAP_THRESHOLD: 2**20})


def _resident() -> int:
    return psutil.Process().memory_info().rss


def _trim() -> None:
    if libc := _glibc():
        libc.malloc_trim(0)


@cache
def _glibc() -> ctypes.CDLL | None:
    return ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
