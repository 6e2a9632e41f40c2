"""Real jobs to time, a fair way to time them, and the table that shows it."""

import contextlib
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import torch

from dgsweep.execution.jobs import job_of
from dgsweep.planning.plan import make_plan
from dgsweep.planning.stage_data import Shared, StageData
from dgsweep.store.store import Store
from dgsweep.sweeps.sweep import load_sweep
from dgsweep_trainers.devices.runtime import Runtime
from dgsweep_trainers.training.loop import Loop


def planned(preset, overrides):
    """The sweep's inputs, and its plan for an empty store."""
    sweep = load_sweep(preset, overrides)
    inputs = sweep.inputs()
    with tempfile.TemporaryDirectory() as empty:
        return inputs, make_plan(sweep, inputs, Store(empty))


def data_of(inputs, recipe):
    return StageData(Shared.of(inputs, recipe.tables), recipe)


def orphan_job(inputs, stage, device):
    """The stage's job, without its parent's weights."""
    runtime = Runtime.choose(device, stage.recipe.train.precision)
    return job_of([stage], data_of(inputs, stage.recipe), runtime, {stage.parent: None})


def first_jobs(preset, overrides, device):
    """Those of the chain of the sweep's first trial."""
    inputs, plan = planned(preset, overrides)
    return [orphan_job(inputs, plan.stages[key], device) for key in plan.manifest.trials[0].stages]


def markdown_table(header, rows):
    lines = [header, ["---", *["---:"] * (len(header) - 1)], *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


class Stopwatch:
    """Called after each step. The first steps, which compile kernels, are left out."""

    def __init__(self, steps, warm_up, clock=time.perf_counter):
        self._steps, self._warm_up, self._clock, self._ticks = steps, warm_up, clock, []

    def __call__(self):
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        self._ticks.append(self._clock())

    @property
    def done(self):
        return len(self._ticks) >= self._warm_up + self._steps

    @property
    def seconds_per_step(self):
        return (
            self._ticks[self._warm_up + self._steps - 1] - self._ticks[self._warm_up - 1]
        ) / self._steps


class _Enough(Exception):
    pass


def seconds_per_step(job, watch):
    """Trains the job only until the watch is done."""

    def after_step():
        watch()
        if watch.done:
            raise _Enough

    with contextlib.suppress(_Enough):
        Loop(job.members[0].method.build(job)).train_epoch(after_step)
    return watch.seconds_per_step


def alternate(contenders, arguments, rounds):
    """The median of each contender's results. Each run has a fresh process, because dgsweep tunes
    the allocator of its own."""
    results = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, function in contenders.items():
            with ProcessPoolExecutor(1, get_context("spawn")) as pool:
                results[name].append(pool.submit(function, *arguments).result())
    return {name: statistics.median(values) for name, values in results.items()}
