"""Which stack may run next. It knows the plan and the store, and nothing of who runs them."""

import heapq
import itertools
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import replace

from dgsweep.execution.demand import memory_advice
from dgsweep.execution.messages import StackReport
from dgsweep.execution.progress import Progress
from dgsweep.store.store import Store
from dgsweep.sweeps.plan import Plan
from dgsweep.sweeps.stacks import Stack, awaited_parents, form_stacks, stages_to_train

# How often a stage is started before lost workers or lost weights count as its failure.
MAX_ATTEMPTS = 4


class Schedule:
    """Releases stacks when their parents are done, deepest first, so that weights go soon."""

    def __init__(
        self, replan: Callable[[], Plan], store: Store, device: str, progress: Progress
    ) -> None:
        self._replan, self._store, self._device, self._progress = replan, store, device, progress
        self._failed: dict[str, str] = {}
        self._attempts: Counter[str] = Counter()
        self._running = 0
        self._sequence = itertools.count()
        self._start_round()

    @property
    def over(self) -> bool:
        return not self._ready and not self._running

    def take(self) -> Stack | None:
        """The next stack, or None if there is none just now."""
        if not self._ready:
            return None
        stack = heapq.heappop(self._ready)[-1]
        self._running += 1
        self._attempts.update(stack.keys)
        return stack

    def finish(self, stack: Stack, report: StackReport) -> None:
        untried = set(stack.keys) - set(report.done) - report.failed.keys()
        self._needs_another_round |= bool(untried)
        failed = report.failed | self._out_of_attempts(
            untried, "its parent's weights keep disappearing"
        )
        for key, cause in failed.items():
            self._fail(key, cause, report.traceback)
        self._store.checkpoints.discard(report.done)
        self._progress.finish(stack, report.done, failed, report.seconds)
        for stage in stack.stages:
            self._settle(stage.key, stage.key in report.done)
            if stage.parent and stage.key in report.done:
                self._children_left[stage.parent.key] -= 1
                self._discard_weights([stage.parent.key])
        self._running -= 1
        if self.over and self._needs_another_round:
            self._start_round()

    def lose(self, stack: Stack, reason: str) -> None:
        """The stack's worker died."""
        cause = (
            f"its worker died {MAX_ATTEMPTS} times ({reason}). If that is for want of memory,"
            f" {memory_advice(stack.stages[0].recipe)}"
        )
        if failed := self._out_of_attempts(set(stack.keys), cause):
            self.finish(stack, StackReport(failed=failed))
            return
        self._progress.note("A worker was lost; its work starts again.")
        self._running -= 1
        self._release(stack)

    def _start_round(self) -> None:
        plan = self._replan()
        finished = self._store.finished(plan.stages)
        present = self._store.weights.present()
        needed = stages_to_train(plan, finished, present, self._failed)
        stacks = form_stacks(plan, needed, finished, self._device)
        self._needs_another_round = bool(plan.waiting)
        self._awaited = awaited_parents(plan)
        unfinished = (s for key, s in plan.stages.items() if key in needed or key not in finished)
        self._children_left = Counter(stage.parent.key for stage in unfinished if stage.parent)
        self._discard_weights(list(present & plan.stages.keys()))
        self._ready: list[tuple[int, int, Stack]] = []
        self._unusable: set[str] = set()
        self._blocked_by: dict[Stack, set[str]] = {}
        self._blocks: dict[str, list[Stack]] = defaultdict(list)
        self._progress.expect(stacks)
        for stack in stacks:
            parents = {s.parent.key for s in stack.stages if s.parent} & needed
            self._blocked_by[stack] = parents
            for key in parents:
                self._blocks[key].append(stack)
            if not parents:
                self._release(stack)

    def _settle(self, key: str, usable: bool) -> None:
        if not usable:
            self._unusable.add(key)
        for stack in self._blocks.pop(key, []):
            self._blocked_by[stack].discard(key)
            if self._blocked_by[stack]:
                continue
            orphans = [s for s in stack.stages if s.parent and s.parent.key in self._unusable]
            if len(orphans) < len(stack.stages):
                rest = tuple(stage for stage in stack.stages if stage not in orphans)
                self._release(replace(stack, stages=rest))
            self._progress.skip(orphans)
            for orphan in orphans:
                if orphan.parent and orphan.parent.key in self._failed:
                    self._fail(orphan.key, self._failed[orphan.parent.key])
                self._settle(orphan.key, False)

    def _fail(self, key: str, cause: str, traceback: str = "") -> None:
        self._failed[key] = cause
        self._store.write_failure(key, cause, traceback)

    def _release(self, stack: Stack) -> None:
        heapq.heappush(self._ready, (-stack.stages[0].depth, next(self._sequence), stack))

    def _out_of_attempts(self, keys: set[str], cause: str) -> dict[str, str]:
        return {key: cause for key in keys if self._attempts[key] >= MAX_ATTEMPTS}

    def _discard_weights(self, keys: list[str]) -> None:
        spare = [key for key in keys if not self._children_left[key] and key not in self._awaited]
        self._store.weights.discard(spare)
