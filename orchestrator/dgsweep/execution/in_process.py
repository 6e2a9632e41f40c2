"""Runs the stacks one by one without Ray."""

from functools import partial

import torch

from dgsweep.errors import DgsweepError
from dgsweep.execution import gpus
from dgsweep.execution.demand import Capacity, Machine
from dgsweep.execution.jobs import runtime_for
from dgsweep.execution.machines import allotted_cpus, available_memory
from dgsweep.execution.progress import Progress
from dgsweep.execution.schedule import Schedule
from dgsweep.execution.train import StackTrainer
from dgsweep.planning.stacks import Stack
from dgsweep.planning.stage_data import Shared
from dgsweep.planning.stages import Stage
from dgsweep.store.store import Store
from dgsweep.sweeps.sweep import Resources
from dgsweep_trainers.devices.runtime import Runtime, tune_process


def this_machine(resources: Resources) -> Machine:
    """Describes this machine. Raises if the run would take a GPU that torch cannot use."""
    on_gpu = torch.cuda.device_count() if resources.gpus is None else resources.gpus
    if on_gpu:
        gpus.check_gpu()
    return Machine(allotted_cpus(), 1 if on_gpu else 0, available_memory())


def take_this_machine(stage: Stage) -> Runtime:
    """Prepares the process to train the stage outside any sweep. Raises if it cannot fit."""
    resources = Resources(gpus=1 if torch.cuda.is_available() else 0)
    capacity = Capacity([this_machine(resources)], resources, [stage], one_at_a_time=True)
    demand = capacity.demand(Stack((stage,)))
    tune_process(demand.threads)
    return runtime_for(stage, demand)


def run_stacks(
    schedule: Schedule, capacity: Capacity, shared: Shared, store: Store, progress: Progress
) -> None:
    retrying = store.retrying()
    while stack := schedule.take():
        demand = capacity.demand(stack)
        tune_process(demand.threads)
        trainer = StackTrainer(shared, retrying, demand, capacity.checkpoint_seconds)
        report = trainer.train(stack, partial(progress.advance, stack))
        if report.gpu_fault:
            raise DgsweepError(
                f"this process can no longer use its GPU ({report.gpu_fault}). The same command"
                " carries on; without --in-process, a broken process is replaced."
            )
        schedule.finish(stack, report)
