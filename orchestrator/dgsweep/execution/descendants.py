"""Makes sure that the processes which this one started have ended."""

import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

import psutil

_SECONDS_TO_END = 5


def children() -> set[psutil.Process]:
    return set(psutil.Process().children())


@contextmanager
def ending_families(parents: Iterable[psutil.Process]) -> Iterator[None]:
    """Kills those of them and their descendants that the block does not end."""
    family = []
    for parent in parents:
        with suppress(psutil.NoSuchProcess):
            family += [parent, *parent.children(recursive=True)]
    try:
        yield
    finally:
        for process in family:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        deadline = time.monotonic() + _SECONDS_TO_END
        while any(map(is_alive, family)) and time.monotonic() < deadline:
            time.sleep(0.02)


def is_alive(process: psutil.Process) -> bool:
    """An orphan stays a zombie for good in a container whose first process reaps none."""
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False
