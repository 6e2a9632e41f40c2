"""Trains a chosen method on every domain, in this process."""

import time
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
from rich.console import Console

from dgsweep.datasets.inputs import ROWS, Inputs
from dgsweep.datasets.splits import Split
from dgsweep.errors import DgsweepError, choose
from dgsweep.execution.in_process import take_this_machine
from dgsweep.execution.jobs import failure_cause, job_of
from dgsweep.execution.progress import Progress
from dgsweep.planning.stacks import Stack
from dgsweep.planning.stage_data import Shared, StageData
from dgsweep.planning.stages import Stage, StageTree
from dgsweep.sweeps.candidates import Candidate
from dgsweep.sweeps.sweep import Sweep
from dgsweep_trainers.job import Job, Outcome, ParentStage, Request
from dgsweep_trainers.settings import MethodSettings
from dgsweep_trainers.trained import TrainedModel, probabilities
from dgsweep_trainers.training.stack import train_stack

_ROWS_CHECKED = 500


@dataclass(frozen=True)
class Trained:
    sweep: Sweep
    inputs: Inputs
    method: MethodSettings
    last: Stage
    model: TrainedModel
    training_rows: int
    # A sample of them, and the model's probabilities for it in float32.
    validation_rows: np.ndarray
    probabilities: np.ndarray


def train_on_all(
    sweep: Sweep,
    candidate: Candidate,
    inputs: Inputs,
    order: tuple[str, ...],
    target: str | None,
    console: Console,
) -> Trained:
    dataset = inputs.dataset
    target = target and choose("domain", target, dataset.domains, ())
    labelled = sweep.suite.domain_names()
    order = (
        *(name for name in labelled if name not in order),
        *(n for n in order if n in labelled),
    )
    method, tree = candidate.method, StageTree(inputs)
    if not method.protocol.uses_every_source:
        order = tuple(name for name in order if name != target)
    domains = labelled if method.protocol.is_pooled else order
    chain = [tree.stages[key] for key in tree.chain(candidate, domains, sweep.seeds[0], target)]
    recipe = chain[0].recipe
    inputs.check_coverage(recipe.tables)
    shared = Shared.of(inputs, recipe.tables)
    tables = {**shared.tables, ROWS: _without_test_split(dataset.rows)}
    data = StageData(replace(shared, tables=tables), recipe)
    rows = np.flatnonzero(dataset.column("split") == Split.VALIDATION)
    rows = rows[:: len(rows) // _ROWS_CHECKED + 1]
    model = _train_chain(chain, data, rows[:1], console).model
    with model.job.runtime.full_precision():
        found = probabilities(model, data.texts[rows])
    trained_on = {stage.domains: len(data.train(stage)) for stage in chain}
    return Trained(sweep, inputs, method, chain[-1], model, sum(trained_on.values()), rows, found)


def _without_test_split(rows: pa.Table) -> pa.Table:
    split = rows["split"].to_numpy()
    merged = np.where(split == Split.TEST, Split.TRAIN, split).astype(split.dtype)
    return rows.set_column(rows.column_names.index("split"), "split", [merged])


def _train_chain(
    chain: list[Stage], data: StageData, rows: np.ndarray, console: Console
) -> Outcome:
    runtime = take_this_machine(chain[-1])
    request = Request(scored=data.texts[rows])
    inherited: dict[Stage, ParentStage] = {}
    with Progress(console) as progress:
        progress.expect(stacks := [Stack((stage,)) for stage in chain])
        for stage, stack in zip(chain, stacks, strict=True):
            is_last = stage is chain[-1]
            wanted = replace(request, weights=not is_last, model=is_last)
            outcome = _train(stack, job_of([stage], data, runtime, inherited), wanted, progress)
            inherited = {stage: ParentStage(outcome.weights or {}, data.train(stage), stage.depth)}
    return outcome


def _train(stack: Stack, job: Job, request: Request, progress: Progress) -> Outcome:
    started = time.monotonic()

    def show(fraction: float) -> None:
        progress.advance(stack, fraction, time.monotonic() - started)

    try:
        [outcome] = train_stack(job, [request], show)
    # A plug-in may raise anything.
    except Exception as error:
        raise DgsweepError(f"training failed: {failure_cause(error, stack)}") from error
    if outcome.error:
        raise DgsweepError(f"training on all domains failed: {outcome.error}")
    progress.finish(stack, stack.keys, {}, outcome.seconds)
    return outcome
