"""Makes SIGTERM and SIGHUP unwind a command as Ctrl-C does."""

import signal
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


@contextmanager
def interrupting(numbers: Iterable[int], received: list[int]) -> Iterator[None]:
    """Makes the signals raise KeyboardInterrupt, and notes them in `received`.

    A subclass could not carry the signal, as Ray's waits replace it with a plain one.
    """

    def interrupt(number: int, _: object) -> None:
        received.append(number)
        # `timeout` and many schedulers send two, and the second must not cut the clean-up short.
        if not _is_unwinding():
            raise KeyboardInterrupt

    with handling(numbers, interrupt):
        yield


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Holds the signals back until a short step is over, which would leave a mess if cut off."""
    held: list[int] = []
    try:
        with handling(STOP_SIGNALS, lambda number, _: held.append(number)):
            yield
    finally:
        if held:
            signal.raise_signal(held[0])


@contextmanager
def handling(numbers: Iterable[int], handler: Any) -> Iterator[None]:
    """Gives these signals a handler, or signal.SIG_IGN, for the block."""
    with ExitStack() as undo:
        if threading.current_thread() is threading.main_thread():
            for number in numbers:
                # One that is ignored, as under nohup, stays so. None is a handler written in C.
                if signal.getsignal(number) not in (signal.SIG_IGN, None):
                    undo.callback(signal.signal, number, signal.signal(number, handler))
        yield


def _is_unwinding() -> bool:
    error = sys.exception()
    while error and not isinstance(error, KeyboardInterrupt):
        error = error.__context__
    return error is not None
