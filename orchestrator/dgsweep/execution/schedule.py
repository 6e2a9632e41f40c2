"""Which stack may run next. It knows the plan and the store, and nothing of who runs them."""

import heapq
import itertools
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace

from dgsweep.errors import DgsweepError, masked
from dgsweep.execution.footprint import memory_advice
from dgsweep.execution.messages import StackReport
from dgsweep.execution.progress import Progress
from dgsweep.planning.plan import Plan
from dgsweep.planning.stacks import Stack, awaited_parents, form_stacks, stages_to_train
from dgsweep.store.store import Store

# A stage fails when this many workers have died under it. Losing a whole machine or a parent's
# weights, as on spot instances or with two drivers, counts for much less.
MAX_STRIKES = 4
_BLAMELESS = 0.125
_SECONDS_BETWEEN_DISCARDS = 5


class Schedule:
    """Releases stacks when their parents are done.

    The longest go first, so that none is left to run alone at the end. Among equals the deepest
    goes first, so that weights can soon be deleted. Each round ends by checking the store against
    a new plan, which finds waiting trials and damaged files.
    """

    def __init__(
        self, replan: Callable[[Store], Plan], store: Store, device: str, progress: Progress
    ) -> None:
        self._replan, self._device, self._progress = replan, device, progress
        self._store = store
        self._failed: dict[str, str] = {}
        self._strikes: defaultdict[str, float] = defaultdict(float)
        self._running = 0
        self._sequence = itertools.count()
        self._spare: list[str] = []
        self._last_discard = time.monotonic()
        self._start_round()
        # A store that refuses the plan is a mistake to report at once; later trouble may pass.
        self._store = store.retrying()

    @property
    def over(self) -> bool:
        return not self._ready and not self._running

    def peek(self) -> Stack | None:
        """Returns the next stack without taking it, or None if none is ready."""
        return self._ready[0][-1] if self._ready else None

    def take(self) -> Stack | None:
        if not self._ready:
            return None
        self._running += 1
        return heapq.heappop(self._ready)[-1]

    def finish(self, stack: Stack, report: StackReport) -> None:
        if report.storage_error:
            raise DgsweepError(
                f"the store {self._store.location} stayed out of reach ({report.storage_error})."
                " The same command carries on once it is back."
            )
        if report.refusal:
            raise DgsweepError(masked(report.refusal))
        if report.gpu_fault:
            self._isolate(stack, report)
            return
        lost = "its record or its parent's weights keep disappearing"
        failed = dict.fromkeys(self._strike(stack, _BLAMELESS), lost) | report.failed
        for key, cause in failed.items():
            self._fail(key, cause, report.traceback)
        self._progress.finish(stack, report.done, failed, report.seconds)
        for stage in stack.stages:
            self._settle(stage.key, stage.key in report.done)
            if stage.parent and stage.key in report.done:
                self._children_left[stage.parent.key] -= 1
                self._note_spare([stage.parent.key])
        self._running -= 1
        if self.over:
            self._start_round()
        elif time.monotonic() - self._last_discard > _SECONDS_BETWEEN_DISCARDS:
            self._discard_spare()

    def lose(self, stack: Stack, reason: str | None) -> None:
        """Retries or fails a stack whose worker died. `reason` is None if Ray lost the slot."""
        self._progress.lose(stack)
        if not stack.retrains and len(self._store.finished(stack.keys)) == len(stack.stages):
            self.finish(stack, StackReport(done=tuple(stack.keys)))
        elif self._strike(stack, 1 if reason else _BLAMELESS):
            cause = (
                f"its worker keeps dying ({reason or 'Ray lost its actor'}). If that is for want of"
                f" memory, {memory_advice(stack.stages[0].recipe)}"
            )
            self.finish(stack, StackReport(failed=dict.fromkeys(stack.keys, cause)))
        else:
            self.put_back(stack)

    def put_back(self, stack: Stack) -> None:
        """Returns a stack that was taken, but not trained, to the queue."""
        self._running -= 1
        self._release(stack)

    def _isolate(self, stack: Stack, report: StackReport) -> None:
        """Retries a stack that broke its GPU in halves, to find any stage that is at fault."""
        self._progress.lose(stack)
        if len(stack.stages) > 1:
            self._running -= 1
            for half in stack.split(2):
                self._release(half)
        elif self._strike(stack, 1):
            failed = dict.fromkeys(stack.keys, report.gpu_fault)
            self.finish(stack, StackReport(failed=failed, traceback=report.traceback))
        else:
            self.put_back(stack)

    def _start_round(self) -> None:
        plan = self._replan(self._store)
        finished = self._store.finished(plan.stages)
        present = self._store.weights.present()
        needed = stages_to_train(plan, finished, present, self._failed)
        stacks = form_stacks(plan, needed, finished, self._device)
        self._awaited = awaited_parents(plan)
        unfinished = (s for key, s in plan.stages.items() if key in needed or key not in finished)
        self._children_left = Counter(stage.parent.key for stage in unfinished if stage.parent)
        self._spare.clear()
        self._note_spare(present & plan.stages.keys())
        self._discard_spare()
        self._store.checkpoints.discard(
            self._store.checkpoints.present() & finished.keys() - needed
        )
        self._ready: list[tuple[float, int, int, Stack]] = []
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
            if any(s.parent and s.parent.key not in self._failed for s in orphans):
                # That parent is back next round, and rounding depends on a stack's members.
                orphans = list(stack.stages)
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
        self._store.write_failure(key, masked(cause), masked(traceback))

    def _release(self, stack: Stack) -> None:
        first = stack.stages[0]
        heapq.heappush(self._ready, (-first.cost, -first.depth, next(self._sequence), stack))

    def _strike(self, stack: Stack, weight: float) -> list[str]:
        """Counts a failure against the stack's stages, and returns those that have too many."""
        for key in stack.keys:
            self._strikes[key] += weight
        return [key for key in stack.keys if self._strikes[key] >= MAX_STRIKES]

    def _note_spare(self, keys: Iterable[str]) -> None:
        self._spare += [k for k in keys if not self._children_left[k] and k not in self._awaited]

    def _discard_spare(self) -> None:
        # In batches, because the driver waits for each round trip to S3.
        self._store.weights.discard(self._spare)
        self._spare, self._last_discard = [], time.monotonic()
