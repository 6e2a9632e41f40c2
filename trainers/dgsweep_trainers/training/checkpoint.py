"""Saves the state of a running stage, so that it can resume at the step where it stopped."""

import json
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import torch

from dgsweep_trainers.state.checksums import from_checked_bytes, to_checked_bytes
from dgsweep_trainers.state.tensors import buffers, loadable, trainable
from dgsweep_trainers.state.weights import Weights, prefixed, section
from dgsweep_trainers.training.loop import Loop
from dgsweep_trainers.validation import EarlyStopping

Predictions = dict[str, np.ndarray]
# A checkpoint of another format is passed over, and its stage trains from the start.
_FORMAT = 2


@dataclass
class Checkpoints:
    """Reads and writes the checkpoint of a stack of one.

    Attributes:
        read: Returns the stored checkpoint, if there is one.
        write: Stores what `encode` returns.
        seconds: The least time between two checkpoints.
        encode: Turns the tensors into what `write` takes.
        exist: Whether a checkpoint has been read or written.
    """

    read: Callable[[], bytes | None]
    write: Callable[[Any], None]
    seconds: float
    encode: Callable[[Weights], Any] = to_checked_bytes
    exist: bool = False
    _last: float = 0.0
    _fetched: Weights | None = None

    def fetch(self) -> None:
        """Reads the checkpoint. That takes twice its size, so call it before building a model."""
        self._fetched = from_checked_bytes(self.read() or b"")

    def resume(self, loop: Loop, predictions: Predictions) -> None:
        """Puts the loop in the state that `fetch` read, if there is one and it fits the model."""
        saved, self._fetched, self._last = self._fetched, None, time.monotonic()
        if saved is None:
            return
        self.exist = True
        progress = json.loads(saved["place"].numpy().tobytes())
        if progress.get("format") != _FORMAT or not _fits(loop, saved):
            return
        _load(loop, saved, progress)
        loop.learner.diagnostics[0]["resumed_at_step"] = loop.steps_done
        predictions |= {name: p.numpy() for name, p in section("predictions", saved).items()}

    def save_if_due(self, loop: Loop, predictions: Predictions) -> None:
        if time.monotonic() - self._last < self.seconds or loop.job.runtime.process_group.rank:
            return
        loop.charge_time()
        tensors = _saved(loop)
        tensors |= prefixed("predictions", {k: torch.tensor(p) for k, p in predictions.items()})
        self.write(self.encode(tensors))
        self.exist, self._last = True, time.monotonic()


def _saved(loop: Loop) -> Weights:
    """Returns the loop's state. Generators are seeded at every step, so they have none to save."""
    learner, (averages, averaging) = loop.learner, loop.averaging.saved()
    progress = {
        "format": _FORMAT,
        "counters": [loop.epoch, loop.step_in_epoch, loop.updates],
        "standing": asdict(loop.stopping_states[0]),
        "trainable": list(trainable(learner)),
        "resting": loop.best.unchanged,
        "averaging": averaging,
    }
    text = torch.frombuffer(bytearray(json.dumps(progress).encode()), dtype=torch.uint8)
    tensors = {"place": text, "loss_sum": loop.loss_sum}
    tensors |= prefixed("parameters", dict(learner.named_parameters()))
    tensors |= prefixed("buffers", buffers(learner))
    tensors |= prefixed("best", loop.best.states[0]) | prefixed("averages", averages)
    for index, optimiser in enumerate(loop.optimisers.values()):
        tensors |= prefixed(f"optimiser{index}", optimiser.saved())
    return tensors


def _fits(loop: Loop, saved: Weights) -> bool:
    """Returns False if the saved model had other modules, such as one made after `__init__`."""
    parameters, held = dict(loop.learner.named_parameters()), list(section("buffers", saved))
    return section("parameters", saved).keys() == parameters.keys() and (
        loadable(loop.learner, held) == held
    )


def _load(loop: Loop, saved: Weights, progress: dict[str, Any]) -> None:
    loop.epoch, loop.step_in_epoch, loop.updates = progress["counters"]
    loop.stopping_states = [EarlyStopping(**progress["standing"])]
    loop.loss_sum.copy_(saved["loss_sum"])
    loop.restore(0, section("parameters", saved) | section("buffers", saved))
    for name, parameter in loop.learner.named_parameters():
        parameter.requires_grad_(name in progress["trainable"])
    loop.best.states, loop.best.unchanged = [section("best", saved)], progress["resting"]
    loop.averaging.resume(section("averages", saved), progress["averaging"])
    for index, optimiser in enumerate(loop.optimisers.values()):
        optimiser.resume(section(f"optimiser{index}", saved))
