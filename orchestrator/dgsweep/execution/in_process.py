"""Runs the stacks one by one without Ray."""

from functools import partial

import psutil
import torch

from dgsweep.execution.demand import Capacity, Machine
from dgsweep.execution.machines import allotted_cpus
from dgsweep.execution.progress import Progress
from dgsweep.execution.schedule import Schedule
from dgsweep.execution.train import StackTrainer
from dgsweep.store.store import Store
from dgsweep.sweeps.stage_data import Shared
from dgsweep_trainers.runtime import tune_process


def this_machine() -> Machine:
    return Machine(allotted_cpus(), torch.cuda.device_count(), psutil.virtual_memory().total)


def run_stacks(
    schedule: Schedule, capacity: Capacity, shared: Shared, store: Store, progress: Progress
) -> None:
    trainer = StackTrainer(
        shared, store.patient(), torch.device(capacity.device), capacity.checkpoint_seconds
    )
    while stack := schedule.take():
        tune_process(capacity.demand(stack).cpus)
        schedule.finish(stack, trainer.train(stack, partial(progress.advance, stack)))
