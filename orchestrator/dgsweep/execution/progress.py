"""One live progress bar in a terminal, and plain lines anywhere else."""

import time
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from datetime import timedelta
from typing import Self

import rich.progress
from rich.console import Console

from dgsweep.sweeps.stacks import Stack
from dgsweep.sweeps.stages import Stage

_SECONDS_BETWEEN_LINES = 10


class Progress:
    def __init__(self, console: Console) -> None:
        self._console = console
        self.slots = 1
        self._done = self._failed = 0
        # By architecture, in domains trained on: a stage's time is roughly proportional to them.
        self._left: Counter[str] = Counter()
        self._trained: Counter[str] = Counter()
        self._seconds: defaultdict[str, float] = defaultdict(float)
        self._stages_left = 0
        self._under_way: dict[str, tuple[Stack, float, float]] = {}
        self._last_line = time.monotonic()
        self._bar = rich.progress.Progress(
            rich.progress.SpinnerColumn(),
            rich.progress.BarColumn(bar_width=24),
            rich.progress.TextColumn("{task.description}"),
            rich.progress.TextColumn("· elapsed"),
            rich.progress.TimeElapsedColumn(),
            console=console,
            transient=True,
            refresh_per_second=4,
        )
        self._task = self._bar.add_task("starting", total=None)

    def __enter__(self) -> Self:
        if self._console.is_interactive:
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._console.is_interactive:
            self._bar.stop()

    def note(self, text: str) -> None:
        self._console.print(text, markup=False, highlight=False, soft_wrap=True)

    def expect(self, stacks: Iterable[Stack]) -> None:
        stages = [stage for stack in stacks for stage in stack.stages]
        self._left, self._stages_left = _work(stages), len(stages)
        self._show()

    def advance(self, stack: Stack, fraction: float, seconds: float) -> None:
        self._under_way[stack.keys[0]] = (stack, fraction, seconds)
        self._show()

    def lose(self, stack: Stack) -> None:
        self._under_way.pop(stack.keys[0], None)
        self.note("A worker was lost; its work starts again.")

    def skip(self, stages: Collection[Stage]) -> None:
        self._left -= _work(stages)
        self._stages_left -= len(stages)

    def finish(
        self, stack: Stack, done: Collection[str], failed: Mapping[str, str], seconds: float
    ) -> None:
        self._under_way.pop(stack.keys[0], None)
        self.skip(stack.stages)
        self._done += len(done)
        self._failed += len(failed)
        if done:
            self._trained += _work(stack.stages)
            self._seconds[_kind(stack.stages[0])] += seconds
        self._show(force=not self._stages_left)

    def _eta(self) -> str:
        trained = {kind: float(work) for kind, work in self._trained.items()}
        seconds, begun = self._seconds.copy(), defaultdict[str, float](float)
        for stack, fraction, spent in self._under_way.values():
            kind = _kind(stack.stages[0])
            begun[kind] += fraction * _work(stack.stages)[kind]
            if kind not in self._trained:
                trained[kind] = begun[kind]
                seconds[kind] += spent
        if not sum(trained.values()):
            return "ETA unknown"
        overall = sum(seconds.values()) / sum(trained.values())
        left = sum(
            (work - begun[kind]) * (seconds[kind] / trained[kind] if trained.get(kind) else overall)
            for kind, work in self._left.items()
        )
        return f"ETA {timedelta(seconds=round(left / max(1, min(self.slots, self._stages_left))))}"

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


def _kind(stage: Stage) -> str:
    return stage.recipe.architecture.name


def _work(stages: Iterable[Stage]) -> Counter[str]:
    return Counter(_kind(stage) for stage in stages for _ in stage.domains)
