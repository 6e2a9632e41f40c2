"""From stages to the trainers' job, and from its errors to a cause."""

from collections.abc import Mapping, Sequence

import torch

from dgsweep.execution.demand import memory_advice
from dgsweep.sweeps.stacks import Stack
from dgsweep.sweeps.stage_data import StageData
from dgsweep.sweeps.stages import Stage
from dgsweep_trainers.job import Inheritance, Job, Member
from dgsweep_trainers.runtime import Runtime


def job_of(
    stages: Sequence[Stage],
    data: StageData,
    runtime: Runtime,
    inherited: Mapping[Stage, Inheritance],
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
