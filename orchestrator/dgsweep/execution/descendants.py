"""Makes sure that the processes which this one started have ended."""

import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

import psutil

_SECONDS_TO_END = 5


@contextmanager
def ending_process_trees(parents: Iterable[psutil.Process]) -> Iterator[None]:
    """After the block, kills whichever of these processes and their descendants still run."""
    tree = []
    for parent in parents:
        with suppress(psutil.NoSuchProcess):
            tree += [parent, *parent.children(recursive=True)]
    try:
        yield
    finally:
        for process in tree:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        deadline = time.monotonic() + _SECONDS_TO_END
        while any(map(is_alive, tree)) and time.monotonic() < deadline:
            time.sleep(0.02)


def is_alive(process: psutil.Process) -> bool:
    """Counts a zombie as dead, because in some containers nothing ever reaps an orphan."""
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False
