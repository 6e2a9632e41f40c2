"""What a stack asks of memory, and what happens where there is too little."""

import math
from dataclasses import replace
from types import SimpleNamespace

import psutil
import pytest

from dgsweep.datasets.models import ModelFacts
from dgsweep.errors import SettingError
from dgsweep.execution import driver, machines
from dgsweep.execution.demand import Capacity, Machine
from dgsweep.planning.stacks import Stack
from dgsweep.store.store import Store
from dgsweep.sweeps.sweep import Resources
from tests.execution.test_schedule import Simulation
from tests.helpers import dgsweep, planned, sweep_file

GB = 10**9
BERT = ModelFacts(512, 2, True, parameters=110_000_000, layers=12, width=768, heads=12)
MULTILINGUAL = ModelFacts(512, 2, True, parameters=118_000_000, layers=12, width=384, heads=12)


@pytest.fixture
def sized(tmp_path, tiny_model):
    """Gives a plan whose encoder has the sizes of a real one, and the stack of its one stage."""

    def plan_of(facts, recomputes=False, **train):
        encoder = {"name": "encoder", "model": tiny_model(), "activation_checkpointing": recomputes}
        plan = planned(tmp_path, architectures=[encoder], methods=["erm"], train={"max_tokens": 32})
        [stage] = plan.stages.values()
        settings = stage.recipe.train.model_copy(update={"max_tokens": 256} | train)
        stage = replace(stage, recipe=replace(stage.recipe, model=facts, train=settings))
        return replace(plan, stages={stage.key: stage}), Stack((stage,))

    return plan_of


def capacity_of(plan, *cluster):
    return Capacity(cluster, Resources(), plan, one_at_a_time=False)


@pytest.mark.parametrize(
    ("facts", "train", "memory"),
    [
        (BERT, {}, 11 * GB),
        (MULTILINGUAL, {"max_tokens": 512, "batch_size": 10, "averaging": "ema"}, 5.6 * GB),
    ],
)
def test_the_usual_encoders_fit_what_ray_leaves_of_16_and_8_gb(sized, facts, train, memory):
    plan, stack = sized(facts, **train)
    assert capacity_of(plan, Machine(4, 0, memory)).demand(stack).memory == memory


def test_an_encoder_that_no_machine_can_hold_is_refused_with_both_sizes(sized):
    plan, _ = sized(BERT)
    # The large machine has no cores for it.
    with pytest.raises(SettingError, match=r"needs at least \d\.\d GB .* is 2\.0 GB; lower train"):
        capacity_of(plan, Machine(0, 0, 64 * GB), Machine(4, 0, 2 * GB))


def test_the_command_refuses_before_it_trains(tmp_path, tiny_model, monkeypatch):
    small = psutil.virtual_memory()._replace(total=GB // 2, available=GB // 2)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: small)
    encoder = {"name": "encoder", "model": tiny_model()}
    path = sweep_file(tmp_path, architectures=[encoder], train={"max_tokens": 16})
    result = dgsweep("run", path, "--out", tmp_path / "out", "--in-process", status=2)
    assert "has for it is 0.5 GB" in result.stderr
    assert not Store(tmp_path / "out").failures()


def test_activation_checkpointing_lowers_the_estimate(sized):
    usual, lowered = (
        capacity_of(plan, Machine(4, 0, 64 * GB)).demand(stack).memory
        for plan, stack in (sized(BERT), sized(BERT, recomputes=True))
    )
    assert lowered < usual / 2


@pytest.mark.parametrize("memory", [0, math.inf])
def test_no_memory_is_asked_of_machines_that_declare_none(sized, memory):
    plan, stack = sized(BERT)
    capacity = capacity_of(plan, Machine(4, 0, memory))
    assert capacity.demand(stack).memory == 0
    capacity.resize([Machine(4, 0, 9 * GB)])
    assert capacity.demand(stack).memory == 9 * GB


def test_a_demand_follows_the_machine_that_really_comes(sized):
    plan, stack = sized(BERT)
    declared = [Machine(0, 0, math.inf), *[Machine(4, 0, 12 * GB)] * 2, Machine(4, 1, 7 * GB)]
    capacity = capacity_of(plan, *declared[:3])
    found = machines._with_measured_memory(
        declared, [Machine(0, 0, 3 * GB), Machine(4, 0, 10 * GB)]
    )
    assert [machine.memory / GB for machine in found] == [3, 10, 10, 7]
    capacity.resize(found[:3])
    assert capacity.demand(stack).memory == 10 * GB
    capacity.resize(found[:1])
    assert "needs 1 CPUs" in capacity.lacking
    with pytest.raises(SettingError, match=r"is 1\.0 GB"):
        capacity.resize([Machine(4, 0, GB)])


def test_a_waiting_stack_is_taken_back_and_asks_for_what_there_is(tmp_path, monkeypatch):
    simulation = Simulation(tmp_path, [Machine(1, 0, 8 * GB)])
    searcher = driver._StackSearcher(
        simulation.schedule, simulation.capacity, simulation.progress, joined=True
    )
    first = searcher.suggest("first")
    trial = SimpleNamespace(trial_id="first", config=first, status="waits", PENDING="waits")
    controller = SimpleNamespace(
        get_live_trials=lambda: [trial],
        stop_trial=lambda trial: searcher.on_trial_complete(trial.trial_id),
    )
    monkeypatch.setattr(driver, "cluster_machines", lambda joined: [Machine(1, 0, GB)])
    searcher.review(controller)
    second = searcher.suggest("second")["task"]
    assert second.stack is first["task"].stack
    assert second.demand.memory == GB < first["task"].demand.memory


@pytest.mark.parametrize(
    ("listing", "folder", "limit", "usage"),
    [
        ("0::/job/step", "job", "memory.max", "anon 200\nfile 500\nshmem 100"),
        ("0::/as/the/host/names/it", ".", "memory.max", "anon 300"),
        ("4:memory:/job\n1:cpu:/", "memory/job", "memory.limit_in_bytes", "total_rss 300"),
    ],
)
def test_a_containers_or_jobs_limit_is_found(tmp_path, listing, folder, limit, usage):
    files = {
        "proc/self/cgroup": listing,
        "sys/fs/cgroup/job/step/memory.max": "max",
        f"sys/fs/cgroup/{folder}/{limit}": "1000\n",
        f"sys/fs/cgroup/{folder}/memory.stat": usage,
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert list(machines._room_in_control_groups(tmp_path)) == [700]
