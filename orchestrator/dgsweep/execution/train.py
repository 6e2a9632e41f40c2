"""Trains one stack and writes what it leaves to the store. Nothing here knows of Ray."""

import math
import time
import traceback
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from typing import Any

import numpy as np
import safetensors.numpy

from dgsweep.execution import gpus
from dgsweep.execution.demand import Demand
from dgsweep.execution.footprint import members_that_fit
from dgsweep.execution.jobs import failure_cause, job_of, runtime_for
from dgsweep.execution.messages import StackReport
from dgsweep.planning.stacks import Stack
from dgsweep.planning.stage_data import Shared, StageData
from dgsweep.planning.stages import Stage
from dgsweep.store.answers import Answers
from dgsweep.store.checksums import BLANK, with_checksum
from dgsweep.store.record import Record
from dgsweep.store.retries import StorageError
from dgsweep.store.store import Store
from dgsweep_trainers.devices.process import release_memory
from dgsweep_trainers.devices.process_group import SINGLE_PROCESS, ProcessGroup
from dgsweep_trainers.devices.runtime import Runtime
from dgsweep_trainers.job import Job, Outcome, ParentStage, Request
from dgsweep_trainers.state.checksums import checked_parts, from_checked_bytes, to_checked_bytes
from dgsweep_trainers.training.checkpoint import Checkpoints
from dgsweep_trainers.training.stack import train_stack

# Gets the share of the stack's greatest number of steps that is done, and the seconds so far.
OnProgress = Callable[[float, float], None]
_SECONDS_BETWEEN_UPDATES = 5


class _WeightsGone(Exception):
    pass


class StackTrainer:
    """Trains stacks. Every worker of a process group trains, and only the first writes."""

    def __init__(
        self,
        shared: Shared,
        store: Store,
        demand: Demand,
        checkpoint_seconds: float,
        process_group: ProcessGroup = SINGLE_PROCESS,
    ) -> None:
        self._shared, self._store, self._demand = shared, store, demand
        self._checkpoint_seconds, self._group = checkpoint_seconds, process_group

    def train(self, stack: Stack, on_progress: OnProgress) -> StackReport:
        started = time.perf_counter()
        report = self._in_turn(stack.split(self._parts_that_fit(stack)), on_progress)
        return replace(report, seconds=time.perf_counter() - started)

    def _parts_that_fit(self, stack: Stack) -> int:
        if len(stack.stages) == 1 or not self._demand.gpus:
            return 1
        first = stack.stages[0]
        data = StageData(self._shared, first.recipe)
        most = members_that_fit(first, data, gpus.memory_of(self._demand.gpus))
        return math.ceil(len(stack.stages) / most)

    def _in_turn(self, parts: list[Stack], on_progress: OnProgress) -> StackReport:
        report = StackReport()
        for part in parts:
            report = report.then(self._attempt(part, on_progress))
            if report.is_cut_short:
                break
        return report

    def _attempt(self, stack: Stack, on_progress: OnProgress) -> StackReport:
        with gpus.held_to(self._demand.gpus):
            report = self._try(stack, on_progress)
        if stack.stages[0].recipe.is_large:
            release_memory()
        if report is None:
            # Halving finds the size that fits in memory, or else the members that are at fault.
            return self._in_turn(stack.split(2), on_progress)
        return report

    def _try(self, stack: Stack, on_progress: OnProgress) -> StackReport | None:
        """Returns None if the stack failed and a part of it might not."""
        try:
            return self._train(stack, on_progress)
        except _WeightsGone:
            return StackReport()
        except StorageError as error:
            return StackReport(storage_error=str(error))
        except gpus.GpuError as error:
            return StackReport(refusal=str(error))
        except Exception as error:
            cause, trace = failure_cause(error, stack), traceback.format_exc()
        if self._demand.gpus and gpus.is_broken():
            return StackReport(gpu_fault=cause, traceback=trace)
        if len(stack.stages) == 1:
            return StackReport(failed={stack.keys[0]: cause}, traceback=trace)
        return None

    def _train(self, stack: Stack, on_progress: OnProgress) -> StackReport:
        data = StageData(self._shared, stack.stages[0].recipe)
        job, checkpoints = self._job(stack, data), self._checkpoints(stack)
        requests = [self._request(stack, stage, data) for stage in stack.stages]
        trained = train_stack(job, requests, _throttled(on_progress), checkpoints)
        outcomes = dict(zip(stack.stages, trained, strict=True))
        failed = {stage.key: outcome.error for stage, outcome in outcomes.items() if outcome.error}
        done = tuple(key for key in stack.keys if key not in failed)
        for stage, outcome in outcomes.items():
            if outcome.error or self._group.rank:
                continue
            if outcome.weights:
                self._store.weights.write(stage.key, to_checked_bytes(outcome.weights))
            # A lost worker or another driver may have written it since the stack was formed.
            if self._store.read_record(stage.key) is None:
                self._write_record(stage, outcome, data, job.runtime, done)
        if checkpoints and checkpoints.exist and not self._group.rank:
            self._store.checkpoints.discard(stack.keys)
        return StackReport(done, failed)

    def _checkpoints(self, stack: Stack) -> Checkpoints | None:
        """Returns None for a stack of several stages, which is short and reruns whole."""
        if len(stack.stages) > 1:
            return None
        files, [key] = self._store.checkpoints, stack.keys
        read, write = partial(files.read, key), partial(files.write_parts, key)
        return Checkpoints(read, write, self._checkpoint_seconds, encode=checked_parts)

    def _job(self, stack: Stack, data: StageData) -> Job:
        parents = {stage.parent for stage in stack.stages}
        inherited = {parent: self._inheritance(parent, data) for parent in parents if parent}
        runtime = runtime_for(stack.stages[0], self._demand, self._group)
        job = job_of(stack.stages, data, runtime, inherited)
        answers = stack.stages[0].recipe.answers
        return replace(job, answers=Answers(self._store.answers, answers)) if answers else job

    def _inheritance(self, parent: Stage, data: StageData) -> ParentStage:
        if (saved := self._store.weights.read(parent.key)) is None:
            raise _WeightsGone
        if (weights := from_checked_bytes(saved)) is None:
            self._store.weights.discard([parent.key])
            raise _WeightsGone
        return ParentStage(weights, data.train(parent), parent.depth)

    def _request(self, stack: Stack, stage: Stage, data: StageData) -> Request:
        is_encoder = stage.recipe.model is not None
        return Request(
            scored=data.texts[data.scored_rows(stage)],
            weights=stage.key in stack.keep_weights,
            child_methods=stack.child_methods.get(stage.key, ()),
            epochs=stage.recipe.epochs,
            attention=data.texts[data.attention_rows()] if data.vocabulary else None,
            features=data.texts[data.feature_rows(stage)] if is_encoder else None,
        )

    def _write_record(
        self,
        stage: Stage,
        outcome: Outcome,
        data: StageData,
        runtime: Runtime,
        stack_keys: tuple[str, ...],
    ) -> None:
        if outcome.features:
            samples = {k: np.ascontiguousarray(v, np.float16) for k, v in outcome.features.items()}
            samples["rows"] = data.feature_rows(stage)
            self._store.features.write(
                stage.key, with_checksum(safetensors.numpy.save(samples, BLANK))
            )
        recipe = stage.recipe
        attended = zip(data.attention_rows().tolist(), outcome.attention or [], strict=False)
        metadata: dict[str, Any] = {
            "parent": stage.parent.key if stage.parent else None,
            "stack": stack_keys,
            "domains": stage.domains,
            "seed": stage.seed,
            "architecture": {"name": recipe.architecture.name} | recipe.architecture.model_dump(),
            "method": {"name": recipe.method.name} | recipe.method.model_dump(),
            "train": recipe.train.model_dump(),
            "curve": outcome.curve,
            "best_epoch": outcome.best_epoch,
            "seconds": outcome.seconds,
            "phases": outcome.phases,
            "diagnostics": outcome.diagnostics,
            "attention": [
                {"row": row, "words": data.words(row), "weights": [round(w, 4) for w in weights]}
                for row, weights in attended
            ],
            "runtime": runtime.describe() | {"dgsweep": version("dgsweep")},
        }
        if recipe.method.scores_target_only:
            metadata["target_only"] = stage.target
        if stage.adapts_to:
            split, rows = data.unlabelled_split(stage).name.lower(), data.unlabelled_rows(stage)
            metadata["unlabelled"] = {"domain": stage.target, "split": split, "rows": len(rows)}
        # The record goes last: it is what marks the stage as done.
        self._store.write_record(
            stage.key, Record(metadata, data.scored_rows(stage), outcome.probabilities)
        )


def _throttled(on_progress: OnProgress) -> Callable[[float], None]:
    started = last = time.monotonic()

    def after_step(fraction: float) -> None:
        nonlocal last
        if time.monotonic() - last >= _SECONDS_BETWEEN_UPDATES:
            last = time.monotonic()
            on_progress(fraction, last - started)

    return after_step
