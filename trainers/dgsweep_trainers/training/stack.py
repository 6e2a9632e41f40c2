"""Trains a stack of stages, and collects the results that were requested of each."""

import time
from collections.abc import Callable, Sequence

import numpy as np
import torch

from dgsweep_trainers.estimator import Estimator
from dgsweep_trainers.examples import Texts
from dgsweep_trainers.job import Job, Outcome, Request
from dgsweep_trainers.learner import MAIN_OUTPUT, Learner
from dgsweep_trainers.training.checkpoint import Checkpoints
from dgsweep_trainers.training.head_first import train_head
from dgsweep_trainers.training.loop import Loop


def train_stack(
    job: Job,
    requests: Sequence[Request],
    on_progress: Callable[[float], None] = lambda fraction: None,
    checkpoints: Checkpoints | None = None,
) -> list[Outcome]:
    """Returns one outcome per member. A member that diverges fails alone."""
    started = time.perf_counter()
    if checkpoints and job.members[0].method.takes_steps:
        checkpoints.fetch()
    learner: Learner | Estimator = job.members[0].method.build(job)
    if isinstance(learner, Estimator):
        learner.on_progress = on_progress
        return [_fit_estimator(learner, requests[0], started)]
    if job.settings.head_epochs and not job.members[0].parent:
        train_head(learner)
    loop = Loop(learner)
    outcomes = [Outcome() for _ in job.members]
    set_up_seconds = (time.perf_counter() - started) / len(outcomes)

    def record_epoch() -> None:
        for position, member in enumerate(learner.members):
            is_last = loop.stopping_states[member].stopped or loop.epoch + 1 == job.settings.epochs
            if requests[member].epochs == "all" or (requests[member].epochs == "last" and is_last):
                with learner.only(position):
                    scored = _probabilities(learner, requests[member].scored)[MAIN_OUTPUT]
                outcomes[member].probabilities[f"epoch-{loop.epoch + 1}"] = scored

    def after_step() -> None:
        if checkpoints:
            checkpoints.save_if_due(loop, outcomes[0].probabilities)
        on_progress(loop.steps_done / loop.total_steps)

    if checkpoints:
        assert len(job.members) == 1
        checkpoints.resume(loop, outcomes[0].probabilities)
    loop.run(after_step, record_epoch)
    for member, (stopping, outcome) in enumerate(zip(loop.stopping_states, outcomes, strict=True)):
        started = time.perf_counter()
        outcome.curve, outcome.best_epoch = stopping.curve, stopping.best_epoch
        outcome.error, outcome.phases["epochs"] = stopping.error, stopping.seconds
        if outcome.error is None:
            with learner.only(member):
                _conclude(learner, requests[member], outcome)
        outcome.seconds = set_up_seconds + stopping.seconds + time.perf_counter() - started
    return outcomes


def _fit_estimator(estimator: Estimator, request: Request, started: float) -> Outcome:
    estimator.fit()
    return Outcome(
        probabilities={MAIN_OUTPUT: estimator.probabilities(request.scored)},
        diagnostics=estimator.diagnostics,
        model=estimator if request.model else None,
        seconds=time.perf_counter() - started,
    )


def _conclude(learner: Learner, request: Request, outcome: Outcome) -> None:
    learner.finish()
    learner.eval()
    with torch.no_grad():
        learner.before_evaluation()
        started = time.perf_counter()
        outcome.probabilities |= _probabilities(learner, request.scored)
        outcome.phases["scoring"] = time.perf_counter() - started
        if request.attention:
            outcome.attention = _attention(learner, request.attention)
    if not np.isfinite(outcome.probabilities[MAIN_OUTPUT]).all():
        outcome.error = "diverged: the predictions are not finite; lower train.lr or any penalty"
    if request.features:
        features = learner.evaluate(learner.representations, request.features)
        outcome.features = {name: values[0] for name, values in features.items()}
    if request.weights:
        outcome.weights = learner.export() | learner.shared_with_children(request.child_methods)
    outcome.model = learner if request.model else None
    outcome.diagnostics = learner.diagnostics[learner.members[0]]


def _probabilities(learner: Learner, texts: Texts) -> dict[str, np.ndarray]:
    outputs = learner.evaluate(learner.outputs, texts)
    return {name: np.exp(values[0]) for name, values in outputs.items()}


def _attention(learner: Learner, texts: Texts) -> list[list[float]] | None:
    weights = learner.attention(texts[np.arange(len(texts))[None]])
    if weights is None:
        return None
    return [row[:length] for row, length in zip(weights[0].tolist(), texts.lengths, strict=True)]
