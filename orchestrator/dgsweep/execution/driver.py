"""The Tune driver: one Tune trial per stack, released when its parents are done."""

import gc
import tempfile
import time
import warnings
from dataclasses import replace
from typing import Any

import pyarrow as pa
import ray
from ray import tune
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from dgsweep import ray_internals
from dgsweep.errors import DgsweepError
from dgsweep.execution.demand import Capacity
from dgsweep.execution.footprint import gigabytes
from dgsweep.execution.machines import cluster_machines
from dgsweep.execution.messages import StackTask
from dgsweep.execution.progress import Progress
from dgsweep.execution.schedule import Schedule
from dgsweep.execution.slot import Slot
from dgsweep.execution.store_proxy import StoreAccess
from dgsweep.planning.stacks import Stack
from dgsweep.planning.stage_data import Shared
from dgsweep.store.store import Store

_SECONDS_BETWEEN_REVIEWS = 2
# Tune holds about 70 kB for every trial until its experiment ends, so a long sweep takes several.
_TRIALS_PER_EXPERIMENT = 5000
_MAX_TUNE_FAILURES = 5


class _StackSearcher(Searcher):
    """Releases stacks while the cluster has room for them, as it grows and shrinks."""

    def __init__(self, schedule: Schedule, capacity: Capacity, progress: Progress, joined: bool):
        super().__init__()
        self._schedule, self._capacity, self._progress = schedule, capacity, progress
        self._running: dict[str, Stack] = {}
        self._joined, self._next_review = joined, 0.0
        # Tune wraps or swallows what a searcher raises, so the error is kept for the caller.
        self.error: Exception | None = None
        self.released = self.finished = 0

    def suggest(self, trial_id: str) -> Any:
        if self.error or self.released == _TRIALS_PER_EXPERIMENT:
            return Searcher.FINISHED
        stack = self._schedule.peek()
        if stack is None or not self._capacity.admits(stack, self._running.values()):
            return Searcher.FINISHED if self._schedule.over else None
        self._schedule.take()
        self.released += 1
        self._running[trial_id] = stack
        demand = self._capacity.demand(stack)
        self._progress.begin(stack, self._capacity.at_once(stack))
        return {"task": StackTask(stack, demand, self._capacity.checkpoint_seconds)}

    def review(self, controller: Any) -> None:
        """Takes back the waiting stacks whose demand the machines no longer suit."""
        if not (self._joined or self.error) or time.monotonic() < self._next_review:
            return
        self._next_review = time.monotonic() + _SECONDS_BETWEEN_REVIEWS
        lacked = self._capacity.lacking
        try:
            self._capacity.resize(cluster_machines(self._joined))
        except DgsweepError as caught:
            self.error = caught
        self._progress.slots = self._capacity.slots
        if self._capacity.lacking and not lacked:
            self._progress.note(f"Waiting for a machine to come back: {self._capacity.lacking}.")
        for trial in list(controller.get_live_trials()):
            task = trial.config["task"]
            is_stale = self.error or task.demand != self._capacity.demand(task.stack)
            if is_stale and trial.status == trial.PENDING:
                self._schedule.put_back(self._running.pop(trial.trial_id))
                controller.stop_trial(trial)

    def on_trial_result(self, trial_id: str, result: dict[str, Any]) -> None:
        if "fraction" in result:
            self._progress.advance(self._running[trial_id], result["fraction"], result["seconds"])

    def on_trial_complete(
        self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False
    ) -> None:
        if (stack := self._running.pop(trial_id, None)) is None:
            return
        try:
            if error or not result:
                self._schedule.lose(stack, reason=None)
            elif "lost" in result:
                self._schedule.lose(stack, result["lost"])
            else:
                self.finished += 1
                self._schedule.finish(stack, result["report"])
        except (DgsweepError, OSError) as caught:
            self.error = self.error or caught

    def lose_running(self) -> None:
        for trial_id in list(self._running):
            self.on_trial_complete(trial_id, error=True)

    def __getstate__(self) -> dict[str, Any]:
        # Tune pickles its searcher to restore it later. A sweep resumes from the store instead.
        return {}

    def save(self, checkpoint_path: str) -> None:
        pass


class _ReviewingScheduler(FIFOScheduler):
    """Lets the searcher review the waiting trials at each step of Tune's loop."""

    def __init__(self, searcher: _StackSearcher) -> None:
        super().__init__()
        self._searcher = searcher

    def choose_trial_to_run(self, tune_controller: Any) -> None:
        # Tune starts pending trials in order anyway; this would search all trials at every step.
        self._searcher.review(tune_controller)


def run_stacks(
    schedule: Schedule,
    capacity: Capacity,
    shared: Shared,
    store: Store,
    progress: Progress,
    joined: bool,
) -> None:
    # In a slot, a private name that Ray lacks would only show as one lost worker after another.
    ray_internals.trainer_class()
    references = {name: _put(table) for name, table in shared.tables.items()}
    access = StoreAccess(store, several_machines=joined)
    slot = tune.with_parameters(Slot, shared=replace(shared, tables=references), access=access)
    failures = 0
    while not schedule.over:
        searcher = _StackSearcher(schedule, capacity, progress, joined)
        try:
            _fit(slot, searcher)
        except (tune.TuneError, OSError) as error:
            # Tune keeps files of its own, and gives up if its disk is full for a moment.
            failures = 1 if searcher.finished else failures + 1
            if failures == _MAX_TUNE_FAILURES:
                reason = str(error).strip().rpartition("\n")[2]
                raise DgsweepError(f"Ray Tune keeps failing: {reason}") from error
            searcher.lose_running()
            time.sleep(2**failures)
            continue
        if searcher.error:
            raise searcher.error
        if not schedule.over and searcher.released < _TRIALS_PER_EXPERIMENT:
            raise DgsweepError("Ray Tune stopped early; run the same command to finish the sweep")
        gc.collect()


def _put(table: pa.Table) -> Any:
    """Puts a table in the object store, which spills to the machine's disk when it is full."""
    try:
        return ray.put(table)
    except (ray.exceptions.ObjectStoreFullError, ray.exceptions.OutOfDiskError) as error:
        raise DgsweepError(
            f"a table of {gigabytes(table.nbytes)} fits neither Ray's object store nor the disk of"
            " its temporary folder; start Ray with more --object-store-memory"
        ) from error


def _fit(slot: Any, searcher: _StackSearcher) -> None:
    with tempfile.TemporaryDirectory(prefix="dgsweep-") as scratch, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        tune.Tuner(
            tune.with_resources(slot, _resources),
            tune_config=tune.TuneConfig(
                search_alg=searcher,
                scheduler=_ReviewingScheduler(searcher),
                num_samples=-1,
                reuse_actors=True,
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(
                name="sweep",
                storage_path=scratch,
                verbose=0,
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            ),
        ).fit()


def _resources(config: dict[str, Any]) -> tune.PlacementGroupFactory:
    demand = config["task"].demand
    each = {"CPU": demand.cpus, "GPU": demand.gpus, "memory": demand.memory}
    return tune.PlacementGroupFactory([{key: demand.workers * size for key, size in each.items()}])
