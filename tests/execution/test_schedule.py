"""The schedule and the capacity, with simulated machines and time."""

import heapq
import io
import itertools
import math
import random

import numpy as np
import pytest
import yaml
from rich.console import Console

from dgsweep.errors import SettingError
from dgsweep.execution import machines
from dgsweep.execution.demand import Capacity, Machine
from dgsweep.execution.messages import StackReport
from dgsweep.execution.progress import Progress
from dgsweep.execution.schedule import MAX_STRIKES, Schedule
from dgsweep.store.store import Store
from dgsweep.sweeps.sweep import Resources
from tests.helpers import EVERY_METHOD, planned

GIB = 2**30


class Simulation:
    def __init__(self, folder, cluster, **sweep):
        self.plan, self.store, self.records = planned(folder, **sweep), Store(folder / "out"), {}
        self.capacity = Capacity(cluster, Resources(), self.plan, one_at_a_time=False)
        self.store.finished = lambda keys: {
            key: self.records[key] for key in keys if key in self.records
        }
        self.store.retrying = lambda: self.store
        self.progress = progress = Progress(Console(file=io.StringIO()))
        self.schedule = Schedule(lambda _: self.plan, self.store, self.capacity.device, progress)

    def run(self):
        """Each stack with its start and end."""
        draws, tie, running, spans, now = random.Random(0), itertools.count(), [], [], 0.0
        while not self.schedule.over:
            while (stack := self.schedule.peek()) and self.capacity.admits(
                stack, [s for *_, s in running]
            ):
                assert all(s.parent.key in self.records for s in stack.stages if s.parent)
                seconds = len(stack.stages) * stack.stages[0].cost * draws.uniform(0.7, 1.3)
                heapq.heappush(running, (now + seconds, next(tie), self.schedule.take()))
                spans.append((stack, now, now + seconds))
            now, _, stack = heapq.heappop(running)
            self.records |= {key: {"stack": stack.keys} for key in stack.keys}
            self.schedule.finish(stack, StackReport(tuple(stack.keys)))
        return spans


def test_256_slots_stay_busy_until_the_work_runs_short(tmp_path):
    grid = {"architectures": ["cnn", "lstm", "alstm", "te"], "methods": EVERY_METHOD, "seeds": 10}
    cluster = [Machine(32, 0, 128 * GIB)] * 8
    simulation = Simulation(tmp_path, cluster, targets="all", orderings="all", **grid)
    assert simulation.capacity.slots == 256
    stacks, starts, ends = zip(*simulation.run(), strict=True)
    assert sorted(key for stack in stacks for key in stack.keys) == sorted(simulation.plan.stages)
    starts, ends = np.array(starts), np.array(ends)
    assert (np.minimum(ends, starts.max()) - starts).sum() / (256 * starts.max()) >= 0.9
    assert stacks[0].stages[0].cost == max(stack.stages[0].cost for stack in stacks)


def test_small_models_share_a_gpu_and_encoders_take_whole_ones(tmp_path, tiny_model):
    architectures = ["cnn", {"name": "encoder", "model": tiny_model()}]
    options = {
        "architectures": architectures,
        "methods": ["erm"],
        "seeds": 12,
        "train": {"max_tokens": 32},
    }
    simulation = Simulation(
        tmp_path, [Machine(0, 0, 16 * GIB), Machine(16, 2, 64 * GIB)], **options
    )
    spans = simulation.run()
    gpus = {stack: simulation.capacity.demand(stack).gpus for stack, _, _ in spans}
    assert {(s.stages[0].recipe.architecture.name, share) for s, share in gpus.items()} == {
        ("cnn", 0.25),
        ("encoder", 1),
    }
    assert (
        max(sum(gpus[s] for s, start, end in spans if start <= at < end) for _, at, _ in spans) == 2
    )


def test_slots_follow_memory_and_the_machines_that_join(tmp_path):
    plan = planned(tmp_path)
    capacity = Capacity([Machine(64, 0, 6 * GIB)], Resources(), plan, one_at_a_time=False)
    assert capacity.slots == 4
    capacity.resize([Machine(64, 0, 6 * GIB), Machine(2, 0, 64 * GIB)])
    assert capacity.slots == 6
    with pytest.raises(SettingError, match="1 GPUs on one machine"):
        Capacity([Machine(64, 0, 6 * GIB)], Resources(gpus=1), plan, one_at_a_time=False)


def test_an_encoders_memory_grows_faster_than_its_texts(tmp_path, tiny_model):
    def memory(tokens):
        train = {"max_tokens": tokens}
        encoder = {"name": "encoder", "model": tiny_model()}
        simulation = Simulation(
            tmp_path, [Machine(4, 0, 64 * GIB)], architectures=[encoder], train=train
        )
        return simulation.capacity.demand(simulation.schedule.peek()).memory

    short, middle, long = map(memory, (20, 40, 60))
    assert long - middle > middle - short > 0


def test_a_stage_that_kills_its_workers_fails_but_lost_machines_count_for_less(tmp_path):
    simulation = Simulation(tmp_path, [Machine(1, 0, 8 * GIB)])
    schedule = simulation.schedule
    for reason in [None] * MAX_STRIKES + ["killed"] * (MAX_STRIKES - 1):
        schedule.lose(schedule.take(), reason)
    assert not simulation.store.failures()
    schedule.lose(schedule.take(), "killed")
    assert schedule.over
    assert simulation.store.failures().keys() == simulation.plan.stages.keys()


def test_the_autoscalers_machines_are_counted_up_to_its_limit(tmp_path):
    kinds = {
        "head": {"resources": {"CPU": 0, "memory": 9}, "max_workers": 0},
        "small": {"resources": {"CPU": 8, "GPU": 1}, "max_workers": 4},
        "large": {"resources": {"CPU": 16, "GPU": 1}, "max_workers": 2},
    }
    config = {"head_node_type": "head", "max_workers": 3, "available_node_types": kinds}
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(config))
    workers = [Machine(cpus, 1, math.inf) for cpus in (16, 16, 8)]
    assert machines._scalable_machines(tmp_path / "config.yaml") == [Machine(0, 0, 9), *workers]


def test_a_slurm_allocation_limits_the_cores(monkeypatch):
    monkeypatch.setenv("SLURM_CPUS_ON_NODE", "1")
    assert machines.allotted_cpus() == 1
