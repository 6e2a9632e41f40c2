"""What is decided about GPUs, with a stand-in for the card. The arithmetic runs on the CPU."""

from types import SimpleNamespace

import pytest
import ray.train
import torch

from dgsweep.execution import gpus, slot, train, worker
from dgsweep.execution.demand import Demand, Machine
from dgsweep.execution.messages import StackReport, StackTask
from dgsweep.planning.plan import make_plan
from dgsweep.planning.stacks import form_stacks
from dgsweep.planning.stage_data import Shared
from dgsweep.store.store import Store
from dgsweep.sweeps.sweep import load_sweep
from dgsweep_trainers.architectures.word_level import recurrence
from dgsweep_trainers.architectures.word_level.graphs import CudaGraphed
from dgsweep_trainers.devices.runtime import Runtime
from tests.execution.test_schedule import Simulation
from tests.helpers import dgsweep, sweep_file

L4_BYTES = 23.6e9
STICKY = "CUDA error: an illegal memory access was encountered"


class Card:
    """Notes the size of each stack that trains, the share that it is held to, and each emptying."""

    def __init__(self, monkeypatch):
        self.size, self.fraction, self.fault, self.events = L4_BYTES, 1.0, "", []
        self.error = None
        calls = {
            "get_device_properties": lambda: SimpleNamespace(total_memory=self.size),
            "get_device_name": lambda: "NVIDIA L4",
            "get_per_process_memory_fraction": lambda: self.fraction,
            "set_per_process_memory_fraction": lambda share: setattr(self, "fraction", share),
            "empty_cache": lambda: self.events.append("emptied"),
        }
        for name, call in calls.items():
            monkeypatch.setattr(torch.cuda, name, call)
        monkeypatch.setattr(gpus, "_fault", lambda device: self.fault)
        monkeypatch.setattr(Runtime, "choose", lambda *_: Runtime(torch.device("cpu")))
        monkeypatch.setattr(train, "train_stack", self._train)

    def _train(self, job, *_):
        self.events.append((len(job.members), self.fraction))
        if self.error:
            self.fault = self.error
            raise RuntimeError(self.error)
        return [SimpleNamespace(error="not trained") for _ in job.members]


@pytest.fixture
def card(monkeypatch):
    return Card(monkeypatch)


def train_first_stack(folder, share, **changes):
    sweep, store = load_sweep(str(sweep_file(folder, **changes))), Store(folder / "out")
    inputs = sweep.inputs()
    plan = make_plan(sweep, inputs, store)
    stack = form_stacks(plan, plan.stages, (), "cuda")[0]
    trainer = train.StackTrainer(Shared.of(inputs, plan.tables), store, Demand(1, share), 300)
    return trainer.train(stack, print)


def test_stacks_fit_their_share_are_held_to_it_and_give_it_back(tmp_path, card):
    options = {"architectures": ["te"], "vectors": "random", "seeds": 32, "methods": ["init"]}
    options["train"] = {"batch_size": 400}
    replayed = [value for value in vars(recurrence).values() if isinstance(value, CudaGraphed)]
    replayed[0]._graph = "of an earlier stack"
    assert len(train_first_stack(tmp_path, 0.25, **options).failed) == 32
    sizes, fractions = zip(*card.events[::2], strict=True)
    assert len(sizes) > 1
    assert sum(sizes) == 32
    assert 0.2 < min(fractions) <= max(fractions) < 0.25
    assert card.events[1::2] == ["emptied"] * len(sizes)
    assert (card.fraction, replayed[0]._graph) == (1, None)
    card.size, card.events = 40 * L4_BYTES, []
    train_first_stack(tmp_path, 0.25, **options)
    assert card.events[0][0] == 32


def test_an_encoder_that_its_share_cannot_hold_is_refused(tmp_path, card, tiny_model):
    encoder = {"name": "encoder", "model": tiny_model()}
    report = train_first_stack(tmp_path, 0.02, architectures=[encoder], train={"max_tokens": 16})
    assert "its share of the NVIDIA L4 leaves it 0.0 GB" in report.refusal
    assert not report.failed


def test_a_stack_is_not_halved_in_a_broken_process(tmp_path, card):
    card.error = STICKY
    report = train_first_stack(tmp_path, 0.25, seeds=4)
    assert (report.gpu_fault, report.failed) == (f"RuntimeError: {STICKY}", {})
    assert [size for size, _ in card.events] == [4]


def test_a_slot_replaces_a_process_whose_gpu_broke(monkeypatch):
    reports, started = iter([StackReport(), StackReport(gpu_fault=STICKY), StackReport()]), []

    def persistent_trainer(demand):
        started.append(demand)
        return SimpleNamespace(workers=1, send=id, receive=reports.__next__, close=list)

    monkeypatch.setattr(slot, "PersistentTrainer", persistent_trainer)
    actor, config = object.__new__(slot.Slot), {"task": StackTask(None, Demand(1, 0.25), 300)}
    actor.setup(config)
    processes = []
    for _ in range(3):
        actor.step()
        actor.reset_config(config)
        processes.append(len(started))
    assert processes == [1, 1, 2]


def test_only_the_stage_that_keeps_breaking_gpus_fails(tmp_path):
    simulation = Simulation(tmp_path, [Machine(1, 1, 2**35)], seeds=5)
    schedule, records = simulation.schedule, simulation.records
    [culprit] = [s.key for s in simulation.plan.stages.values() if s.depth == 3 and s.seed == 2][:1]
    accidents = 1
    while stack := schedule.take():
        if culprit in stack.keys or (accidents := accidents - 1) == 0:
            schedule.finish(stack, StackReport(gpu_fault=STICKY))
        else:
            records |= {key: {"stack": stack.keys} for key in stack.keys}
            schedule.finish(stack, StackReport(tuple(stack.keys)))
    assert simulation.store.failures() == {culprit: STICKY}
    assert records.keys() == simulation.plan.stages.keys() - {culprit}


@pytest.mark.parametrize(("on_gpu", "backend"), [(False, "gloo"), (True, "nccl")])
def test_a_team_talks_through_what_it_trains_on(tmp_path, card, monkeypatch, on_gpu, backend):
    context = SimpleNamespace(get_world_rank=lambda: 1, get_world_size=lambda: 2)
    chosen = []
    monkeypatch.setattr(worker.os, "environ", {})
    monkeypatch.setattr(ray.train, "get_context", lambda: context)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "set_device", chosen.append)
    monkeypatch.setattr(
        torch.distributed, "init_process_group", lambda b, *_, **__: chosen.append(b)
    )
    monkeypatch.setattr(torch.distributed, "destroy_process_group", list)
    with worker._joined_process_group(str(tmp_path), on_gpu):
        assert chosen == ([1, backend] if on_gpu else [backend])


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_a_gpu_asked_for_in_process_is_refused_with_torchs_reason(tmp_path):
    with pytest.raises((AssertionError, RuntimeError)) as reason:
        torch.ones(1, device="cuda")
    path = sweep_file(tmp_path, resources={"gpus": 1})
    result = dgsweep("run", path, "--out", tmp_path / "out", "--in-process", status=1)
    assert str(reason.value).splitlines()[0] in result.stderr
