"""The Tune driver: one Tune trial per stack, released when its parents are done."""

import gc
import logging
import tempfile
import time
import warnings
from dataclasses import replace
from typing import Any

import ray
from ray import tune
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from dgsweep.errors import DgsweepError
from dgsweep.execution.demand import Capacity
from dgsweep.execution.machines import cluster_machines
from dgsweep.execution.messages import Order
from dgsweep.execution.progress import Progress
from dgsweep.execution.relay import StoreAccess
from dgsweep.execution.schedule import Schedule
from dgsweep.execution.slot import Slot
from dgsweep.store.store import Store
from dgsweep.sweeps.stacks import Stack
from dgsweep.sweeps.stage_data import Shared

_SECONDS_BETWEEN_HEAD_COUNTS = 2
# Tune holds about 70 kB for every trial until its experiment ends, so a long sweep takes several.
_TRIALS_PER_EXPERIMENT = 5000
_MAX_BREAKDOWNS = 5


class _Releaser(Searcher):
    """Releases stacks while the cluster has room for them, as it grows and shrinks."""

    def __init__(self, schedule: Schedule, capacity: Capacity, progress: Progress, joined: bool):
        super().__init__()
        self._schedule, self._capacity, self._progress = schedule, capacity, progress
        self._running: dict[str, Stack] = {}
        self._joined, self._last_head_count = joined, time.monotonic()
        # Tune wraps or swallows what a searcher raises, so the error is kept for the caller.
        self.error: Exception | None = None
        self.released = self.finished = 0

    def suggest(self, trial_id: str) -> Any:
        if self.error or self.released == _TRIALS_PER_EXPERIMENT:
            return Searcher.FINISHED
        if self._joined and time.monotonic() - self._last_head_count > _SECONDS_BETWEEN_HEAD_COUNTS:
            self._capacity.resize(cluster_machines(joined=True))
            self._progress.slots, self._last_head_count = self._capacity.slots, time.monotonic()
        stack = self._schedule.peek()
        if stack is None or not self._capacity.admits(stack, self._running.values()):
            return Searcher.FINISHED if self._schedule.over else None
        self._schedule.take()
        self.released += 1
        self._running[trial_id] = stack
        demand = self._capacity.demand(stack)
        return {"order": Order(stack, demand, self._capacity.checkpoint_seconds)}

    def on_trial_result(self, trial_id: str, result: dict[str, Any]) -> None:
        if "fraction" in result:
            self._progress.advance(self._running[trial_id], result["fraction"], result["seconds"])

    def on_trial_complete(
        self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False
    ) -> None:
        stack = self._running.pop(trial_id)
        try:
            if error or not result:
                self._schedule.lose(stack, reason=None)
            elif "lost" in result:
                self._schedule.lose(stack, result["lost"])
            else:
                self.finished += 1
                self._schedule.finish(stack, result["report"])
        except (DgsweepError, OSError) as caught:
            self.error = caught

    def lose_running(self) -> None:
        for trial_id in list(self._running):
            self.on_trial_complete(trial_id, error=True)

    def __getstate__(self) -> dict[str, Any]:
        # Tune pickles its searcher to restore it later. A sweep resumes from the store instead.
        return {}

    def save(self, checkpoint_path: str) -> None:
        pass


class _InOrder(FIFOScheduler):
    def choose_trial_to_run(self, tune_controller: Any) -> None:
        # Tune starts pending trials in order anyway; this would search all trials at every step.
        return None


def run_stacks(
    schedule: Schedule,
    capacity: Capacity,
    shared: Shared,
    store: Store,
    progress: Progress,
    joined: bool,
) -> None:
    references = {name: ray.put(table) for name, table in shared.tables.items()}
    access = StoreAccess(store, several_machines=joined)
    slot = tune.with_parameters(Slot, shared=replace(shared, tables=references), access=access)
    for name in ("ray", "ray.tune", "ray.train"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
    breakdowns = 0
    while not schedule.over:
        releaser = _Releaser(schedule, capacity, progress, joined)
        try:
            _fit(slot, releaser)
        except (tune.TuneError, OSError) as error:
            # Tune keeps files of its own, and gives up if its disk is full for a moment.
            breakdowns = 1 if releaser.finished else breakdowns + 1
            if breakdowns == _MAX_BREAKDOWNS:
                reason = str(error).strip().rpartition("\n")[2]
                raise DgsweepError(f"Ray Tune keeps failing: {reason}") from error
            releaser.lose_running()
            time.sleep(2**breakdowns)
            continue
        if releaser.error:
            raise releaser.error
        if not schedule.over and releaser.released < _TRIALS_PER_EXPERIMENT:
            raise DgsweepError("Ray Tune stopped early; run the same command to finish the sweep")
        gc.collect()


def _fit(slot: Any, releaser: _Releaser) -> None:
    with tempfile.TemporaryDirectory(prefix="dgsweep-") as scratch, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        tune.Tuner(
            tune.with_resources(slot, _bundle),
            tune_config=tune.TuneConfig(
                search_alg=releaser,
                scheduler=_InOrder(),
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


def _bundle(config: dict[str, Any]) -> tune.PlacementGroupFactory:
    demand = config["order"].demand
    each = {"CPU": demand.cpus, "GPU": demand.gpus, "memory": demand.memory}
    return tune.PlacementGroupFactory([{key: demand.workers * size for key, size in each.items()}])
