"""The state of a running stage, so that it can resume at the step where it was cut off."""

import json
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass

import numpy as np
import torch
from torch import Tensor

from dgsweep_trainers.loop import Loop
from dgsweep_trainers.sealing import seal, unseal
from dgsweep_trainers.validation import Standing
from dgsweep_trainers.weights import prefixed, section

Predictions = dict[str, np.ndarray]


@dataclass
class Checkpoints:
    """Where a stack of one keeps its state, and how often."""

    read: Callable[[], bytes | None]
    write: Callable[[bytes], None]
    seconds: float
    exist: bool = False
    _last: float = 0.0

    def resume(self, loop: Loop, predictions: Predictions) -> None:
        self._last = time.monotonic()
        if (saved := unseal(self.read() or b"")) is None:
            return
        self.exist = True
        for index, tensor in enumerate(_tensors(loop)):
            tensor.data.copy_(saved[f"state/{index}"])
        place = json.loads(saved["place"].numpy().tobytes())
        loop.epoch, loop.step_in_epoch, loop.updates = place["counters"]
        loop.averaging.place = place.get("averaging", {})
        loop.standings = [Standing(**place["standing"])]
        loop.learner.diagnostics[0]["resumed_at_step"] = loop.steps_done
        predictions |= {name: p.numpy() for name, p in section("predictions", saved).items()}

    def save_if_due(self, loop: Loop, predictions: Predictions) -> None:
        if time.monotonic() - self._last < self.seconds or loop.job.runtime.team.rank:
            return
        loop.charge_time()
        counters = [loop.epoch, loop.step_in_epoch, loop.updates]
        standing, averaging = asdict(loop.standings[0]), loop.averaging.place
        place = json.dumps({"counters": counters, "standing": standing, "averaging": averaging})
        tensors = {"place": torch.frombuffer(bytearray(place.encode()), dtype=torch.uint8)}
        tensors |= {f"state/{index}": t for index, t in enumerate(_tensors(loop))}
        tensors |= prefixed("predictions", {k: torch.tensor(p) for k, p in predictions.items()})
        self.write(seal(tensors))
        self.exist, self._last = True, time.monotonic()


def _tensors(loop: Loop) -> list[Tensor]:
    """Random streams are seeded at every step, so there is no generator state among these."""
    learner = loop.learner
    persistent = learner.state_dict().keys()
    buffers = [buffer for name, buffer in learner.named_buffers() if name in persistent]
    moments = [tensor for optimiser in loop.optimisers.values() for tensor in optimiser.state()]
    return [
        *learner.parameters(),
        *buffers,
        *moments,
        *loop.best,
        loop.loss_sum,
        *loop.averaging.tensors,
    ]
