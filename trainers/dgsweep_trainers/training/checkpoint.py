"""The state of a running stage, so that it can resume at the step where it was cut off."""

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
    """Where a stack of one keeps its state, and how often."""

    read: Callable[[], bytes | None]
    write: Callable[[Any], None]
    seconds: float
    # Turns the tensors into what `write` takes.
    encode: Callable[[Weights], Any] = to_checked_bytes
    exist: bool = False
    _last: float = 0.0
    _fetched: Weights | None = None

    def fetch(self) -> None:
        """Reading takes twice the checkpoint's size, so it is best done before a model is built."""
        self._fetched = from_checked_bytes(self.read() or b"")

    def resume(self, loop: Loop, predictions: Predictions) -> None:
        """From what was fetched, if anything."""
        saved, self._fetched, self._last = self._fetched, None, time.monotonic()
        if saved is None:
            return
        self.exist = True
        place = json.loads(saved["place"].numpy().tobytes())
        if place.get("format") != _FORMAT or not _fits(loop, saved):
            return
        _load(loop, saved, place)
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
    """Random streams are seeded at every step, so there is no generator state among these."""
    learner, (averages, averaging) = loop.learner, loop.averaging.saved()
    place = {
        "format": _FORMAT,
        "counters": [loop.epoch, loop.step_in_epoch, loop.updates],
        "standing": asdict(loop.stopping_states[0]),
        "trainable": list(trainable(learner)),
        "resting": loop.best.resting,
        "averaging": averaging,
    }
    text = torch.frombuffer(bytearray(json.dumps(place).encode()), dtype=torch.uint8)
    tensors = {"place": text, "loss_sum": loop.loss_sum}
    tensors |= prefixed("parameters", dict(learner.named_parameters()))
    tensors |= prefixed("buffers", buffers(learner))
    tensors |= prefixed("best", loop.best.states[0]) | prefixed("averages", averages)
    for index, optimiser in enumerate(loop.optimisers.values()):
        tensors |= prefixed(f"optimiser{index}", optimiser.saved())
    return tensors


def _fits(loop: Loop, saved: Weights) -> bool:
    """It does not if the method has made a module since its `__init__`."""
    parameters, held = dict(loop.learner.named_parameters()), list(section("buffers", saved))
    return section("parameters", saved).keys() == parameters.keys() and (
        loadable(loop.learner, held) == held
    )


def _load(loop: Loop, saved: Weights, place: dict[str, Any]) -> None:
    loop.epoch, loop.step_in_epoch, loop.updates = place["counters"]
    loop.stopping_states = [EarlyStopping(**place["standing"])]
    loop.loss_sum.copy_(saved["loss_sum"])
    loop.restore(0, section("parameters", saved) | section("buffers", saved))
    for name, parameter in loop.learner.named_parameters():
        parameter.requires_grad_(name in place["trainable"])
    loop.best.states, loop.best.resting = [section("best", saved)], place["resting"]
    loop.averaging.resume(section("averages", saved), place["averaging"])
    for index, optimiser in enumerate(loop.optimisers.values()):
        optimiser.resume(section(f"optimiser{index}", saved))
