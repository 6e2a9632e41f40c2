"""One live progress bar in a terminal, and plain lines anywhere else."""

import time
from collections.abc import Collection, Iterable, Mapping
from datetime import timedelta
from typing import Self

import rich.progress
from rich.console import Console

from dgsweep.execution.forecast import Forecast
from dgsweep.planning.stacks import Stack
from dgsweep.planning.stages import Stage
from dgsweep.wording import printable

_SECONDS_BETWEEN_LINES = 10


class Progress:
    def __init__(self, console: Console) -> None:
        self._console = console
        self.slots = 1
        self._done = self._failed = 0
        self._stages_left = 0
        self._forecast = Forecast()
        self._last_line = time.monotonic()
        self._bar = rich.progress.Progress(
            rich.progress.SpinnerColumn(),
            rich.progress.BarColumn(bar_width=24),
            rich.progress.TextColumn("{task.description}"),
            rich.progress.TextColumn("· elapsed"),
            rich.progress.TimeElapsedColumn(),
            console=console,
            disable=not console.is_interactive,
            transient=True,
            refresh_per_second=4,
        )
        self._task = self._bar.add_task("starting", total=None)

    def __enter__(self) -> Self:
        self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._bar.stop()

    def note(self, text: str) -> None:
        self._console.print(printable(text), markup=False, highlight=False, soft_wrap=True)

    def expect(self, stacks: Iterable[Stack]) -> None:
        stages = [stage for stack in stacks for stage in stack.stages]
        self._forecast.expect(stages)
        self._stages_left = len(stages)
        self._show()

    def begin(self, stack: Stack, at_once: int) -> None:
        """Notes that a stack has started, and that `at_once` stacks like it can run together."""
        self._forecast.begin(stack, at_once)

    def advance(self, stack: Stack, fraction: float, seconds: float) -> None:
        self._forecast.advance(stack, fraction, seconds)
        self._show()

    def lose(self, stack: Stack) -> None:
        self._forecast.end(stack, seconds=None)
        self.note("A worker was lost; its work starts again.")

    def skip(self, stages: Collection[Stage]) -> None:
        self._forecast.drop(stages)
        self._stages_left -= len(stages)

    def finish(
        self, stack: Stack, done: Collection[str], failed: Mapping[str, str], seconds: float
    ) -> None:
        self._forecast.end(stack, seconds if len(done) == len(stack.stages) else None)
        self.skip(stack.stages)
        self._done += len(done)
        self._failed += len(failed)
        self._show(force=not self._stages_left)

    def _eta(self) -> str:
        seconds = self._forecast.seconds_left(self.slots)
        return "ETA unknown" if seconds is None else f"ETA {timedelta(seconds=round(seconds))}"

    def _show(self, force: bool = False) -> None:
        over = self._done + self._failed
        total = over + self._stages_left
        failures = f", {self._failed:,} failed" if self._failed else ""
        text = f"{self._done:,}/{total:,} stages{failures}, {self._eta()}"
        self._bar.update(self._task, description=text, total=total, completed=over)
        due = force or time.monotonic() - self._last_line >= _SECONDS_BETWEEN_LINES
        if due and not self._console.is_interactive:
            self._last_line = time.monotonic()
            self.note(text)
