"""Real jobs to time, and a fair way to time them."""

import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import torch

from dgsweep.execution.jobs import job_of
from dgsweep.store.store import Store
from dgsweep.sweeps.plan import make_plan
from dgsweep.sweeps.stage_data import Shared, StageData
from dgsweep.sweeps.sweep import load_sweep
from dgsweep_trainers.runtime import Runtime, default_device


def first_jobs(preset, overrides):
    """The jobs of the chain of the sweep's first trial, without their parents' weights."""
    sweep = load_sweep(preset, overrides)
    inputs = sweep.inputs()
    with tempfile.TemporaryDirectory() as empty:
        plan = make_plan(sweep, inputs, Store(empty))
    jobs = []
    for stage in map(plan.stages.get, plan.manifest.trials[0].stages):
        data = StageData(Shared.of(inputs, stage.recipe.tables), stage.recipe)
        runtime = Runtime.choose(default_device(), stage.recipe.train.precision)
        jobs.append(job_of([stage], data, runtime, {stage.parent: None}))
    return jobs, data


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


def alternate(contenders, arguments, rounds):
    """The median of each contender's results. Each run has a fresh process, because dgsweep tunes
    the allocator of its own."""
    results = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, function in contenders.items():
            with ProcessPoolExecutor(1, get_context("spawn")) as pool:
                results[name].append(pool.submit(function, *arguments).result())
    return {name: statistics.median(values) for name, values in results.items()}
