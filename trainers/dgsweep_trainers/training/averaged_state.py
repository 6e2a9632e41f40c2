"""Weight averaging, applied to a model's whole state."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from dgsweep_trainers.settings import TrainSettings
from dgsweep_trainers.state.tensors import buffers, checksum, copied, load, trainable
from dgsweep_trainers.state.weights import Weights, prefixed, section
from dgsweep_trainers.training.averaging import Averaging


class AveragedState:
    """Averages a model's trainable parameters and its floating-point buffers over the same steps.

    A buffer that holds integers or changes its shape has its value at the last of those steps.
    """

    def __init__(
        self, model: nn.Module, settings: TrainSettings, steps: int, device: torch.device
    ) -> None:
        self._model, self._device = model, device
        self._is_on = settings.averaging != "none"
        own = buffers(model) if self._is_on else {}
        # The averaging reads these, which follow the buffers however they are rebound.
        self._followers = {name: b.detach() for name, b in own.items() if b.is_floating_point()}
        self._first = {name: checksum(buffer) for name, buffer in self._followers.items()}
        self._tensors = (trainable(model) if self._is_on else {}) | self._followers
        self._averaging = Averaging.of(list(self._tensors.values()), settings, steps)
        # All the buffers, at each evaluation on which the average may yet end.
        self._ends: dict[int, Weights] = {}

    def admit(self, name: str, parameter: Tensor) -> None:
        """Adds a parameter that was frozen to the average. Call it before its first step."""
        if self._is_on and name not in self._tensors:
            self._tensors[name] = parameter
            self._averaging.admit(parameter)

    def after_step(self, steps_done: int, loss: Callable[[], float]) -> None:
        self._follow()
        self._averaging.after_step(steps_done, loss)
        self._ends = {
            end: self._ends[end] if end in self._ends else copied(buffers(self._model))
            for end in self._averaging.possible_ends()
        }

    def has_ended(self) -> bool:
        return self._averaging.has_ended()

    @contextmanager
    def in_place(self) -> Iterator[None]:
        """Puts the averages into the model for the length of the block, to validate an epoch."""
        means = self._by_name(self._averaging.current())
        parameters = {n: p for n, p in self._tensors.items() if n in means and n not in self._first}
        live = {name: parameter.data for name, parameter in parameters.items()}
        own = {name: buffer.detach() for name, buffer in buffers(self._model).items()}
        averaged = self._averaged_buffers(means, own)
        load(self._model, averaged, self._device)
        for name, parameter in parameters.items():
            parameter.data = means[name]
        try:
            yield
        finally:
            for name, parameter in parameters.items():
                parameter.data = live[name]
            # What the method itself has written meanwhile stays.
            now = buffers(self._model)
            untouched = (n for n, mean in averaged.items() if n in now and now[n].equal(mean))
            load(self._model, {name: own[name] for name in untouched}, self._device)

    def result(self) -> Weights | None:
        """Returns the stage's final state, or None for that of the best epoch."""
        if not (means := self._by_name(self._averaging.result())):
            return None
        last = self._ends[self._averaging.possible_ends()[0]]
        parameters = {name: mean for name, mean in means.items() if name not in self._first}
        return parameters | last | self._averaged_buffers(means, last)

    def saved(self) -> tuple[Weights, dict[str, Any]]:
        """Returns the tensors and the plain values that a checkpoint must hold."""
        tensors = {str(index): tensor for index, tensor in enumerate(self._averaging.tensors())}
        for end, values in self._ends.items():
            tensors |= prefixed(f"end{end}", values)
        return tensors, {
            "names": list(self._tensors),
            "followed": list(self._followers),
            "first": self._first,
            "place": self._averaging.progress,
        }

    def resume(self, tensors: Weights, values: dict[str, Any]) -> None:
        for name in values["names"][len(self._tensors) :]:
            self.admit(name, self._model.get_parameter(name))
        self._followers = {name: self._followers[name] for name in values["followed"]}
        self._first, self._averaging.progress = values["first"], values["place"]
        for index, tensor in enumerate(self._averaging.tensors()):
            tensor.copy_(tensors[str(index)])
        self._ends = {
            end: {name: t.to(self._device) for name, t in section(f"end{end}", tensors).items()}
            for end in self._averaging.possible_ends()
        }

    def _follow(self) -> None:
        """Points each follower at its buffer's present value, or drops it if the shape changed."""
        now = buffers(self._model) if self._followers else {}
        for name, follower in list(self._followers.items()):
            if name in now and now[name].shape == follower.shape:
                follower.data = now[name].detach().to(follower)
            else:
                del self._followers[name]

    def _by_name(self, means: list[Tensor] | None) -> Weights:
        return dict(zip(self._tensors, means, strict=True)) if means else {}

    def _averaged_buffers(self, means: Weights, last: Weights) -> Weights:
        """Returns the buffers' averages. Constants and infinities are kept exactly as they are."""
        return {
            name: means[name].where(means[name].isfinite(), last[name]).to(last[name].dtype)
            for name in self._followers
            if name in means and checksum(last[name]) != self._first[name]
        }
