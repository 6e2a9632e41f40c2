"""Turns stages into the trainers' job, and the trainers' errors into a cause."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import torch

from dgsweep.execution import gpus
from dgsweep.execution.demand import Demand
from dgsweep.execution.footprint import WORKER_BYTES, Footprint, gigabytes, memory_advice
from dgsweep.planning.stacks import Stack
from dgsweep.planning.stage_data import StageData
from dgsweep.planning.stages import Stage
from dgsweep_trainers.devices.process_group import SINGLE_PROCESS, ProcessGroup
from dgsweep_trainers.devices.runtime import Runtime
from dgsweep_trainers.job import Job, Member, ParentStage


def runtime_for(
    stage: Stage, demand: Demand, process_group: ProcessGroup = SINGLE_PROCESS
) -> Runtime:
    """Chooses the device and precision, and gives activations the memory that weights leave."""
    device = torch.device("cuda" if demand.gpus else "cpu")
    footprint = Footprint.of(stage.recipe, len(stage.domains), process_group.size, device.type)
    memory = gpus.memory_of(demand.gpus) if demand.gpus else demand.memory - WORKER_BYTES
    if demand.gpus and footprint.least > memory:
        raise gpus.GpuError(
            f"a stage needs at least {gigabytes(footprint.least)} of GPU memory, and its share of"
            f" the {torch.cuda.get_device_name()} leaves it {gigabytes(memory)}; raise"
            f" resources.gpus if it is below 1, or {memory_advice(stage.recipe)}"
        )
    runtime = Runtime.choose(device, stage.recipe.train.precision, process_group)
    return replace(runtime, activation_bytes=memory - footprint.weights)


def job_of(
    stages: Sequence[Stage],
    data: StageData,
    runtime: Runtime,
    inherited: Mapping[Stage, ParentStage],
) -> Job:
    first = stages[0]
    return Job(
        architecture=first.recipe.architecture,
        settings=first.recipe.train,
        runtime=runtime,
        members=tuple(
            Member(s.recipe.method, s.seed, inherited[s.parent] if s.parent else None)
            for s in stages
        ),
        classes=len(data.labels),
        domains=first.domains,
        train=data.train(first),
        validation=data.validation(first),
        vocabulary=data.vocabulary,
        vectors=data.vectors,
        unlabelled=data.texts[data.unlabelled_rows(first)] if first.adapts_to else None,
        source_text=data.source_text(first),
        earlier=tuple(map(data.train, first.chain()[:-1])) if first.recipe.method.replays else (),
        labels=data.labels,
    )


def failure_cause(error: Exception, stack: Stack) -> str:
    cause = f"{type(error).__name__}: {error}"
    if isinstance(error, MemoryError | torch.OutOfMemoryError) or "can't allocate" in cause:
        return f"out of memory; {memory_advice(stack.stages[0].recipe)}"
    return cause
