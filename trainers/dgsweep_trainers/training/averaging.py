"""Averages of a model's weights over its steps: an exponential one, and SWAD."""

from collections.abc import Callable
from statistics import fmean
from typing import Any

import torch
from torch import Tensor

from dgsweep_trainers.devices.torch_private import foreach_add_, foreach_lerp_, foreach_zero_
from dgsweep_trainers.settings import TrainSettings

_LEAST_EVALUATIONS = 20
_OPENING, _TOLERANCE, _PATIENCE = 3, 1.3, 6


class Averaging:
    """The base class, which averages nothing. Its subclasses need a stack of one."""

    def __init__(self, parameters: list[Tensor]) -> None:
        self._parameters = parameters
        self._copies: list[list[Tensor]] = []
        # What a checkpoint must hold beside `tensors`.
        self.progress: dict[str, Any] = {}

    @staticmethod
    def of(parameters: list[Tensor], settings: TrainSettings, steps: int) -> "Averaging":
        if settings.averaging == "ema":
            return MovingAverage(parameters, settings.ema_decay)
        if settings.averaging == "swad":
            return SWAD(parameters, steps, max(_LEAST_EVALUATIONS, settings.epochs))
        return Averaging(parameters)

    def after_step(self, steps_done: int, loss: Callable[[], float]) -> None:
        """Adds the present weights to the average.

        `loss` computes the validation loss. It is passed each time, because keeping it would put
        the loop and all its weights in a reference cycle.
        """

    def admit(self, parameter: Tensor) -> None:
        """Adds a parameter, which has had its present value at every step so far."""
        self._parameters.append(parameter)
        for copy in self._copies:
            copy.append(parameter.detach().clone())

    def tensors(self) -> list[Tensor]:
        return [tensor for copy in self._copies for tensor in copy]

    def current(self) -> list[Tensor] | None:
        """Returns the weights with which to validate an epoch, or None for the model's own."""
        return None

    def possible_ends(self) -> list[int]:
        """Returns the last evaluation in `result`, and then any that may yet become the last."""
        return []

    def has_ended(self) -> bool:
        return False

    def result(self) -> list[Tensor] | None:
        """Returns the stage's final weights, or None for those of the best epoch."""
        return None

    def _new_copy(self) -> list[Tensor]:
        copy = [torch.zeros_like(parameter) for parameter in self._parameters]
        self._copies.append(copy)
        return copy


class MovingAverage(Averaging):
    """An exponential average with Adam's bias correction, so the initial weights do not count."""

    def __init__(self, parameters: list[Tensor], decay: float) -> None:
        super().__init__(parameters)
        self._decay, self._mean = decay, self._new_copy()

    @torch.no_grad()
    def after_step(self, steps_done: int, loss: Callable[[], float]) -> None:
        share = (1 - self._decay) / (1 - self._decay**steps_done)
        foreach_lerp_(self._mean, self._parameters, share)

    def current(self) -> list[Tensor]:
        return self._mean


def valley(losses: list[float]) -> tuple[int, int, bool] | None:
    """Finds SWAD's stretch of low validation losses.

    Returns:
        Its first and last evaluation so far and whether it has ended, or None if it has not begun.
    """
    starts = range(len(losses) - _OPENING + 1)
    first = next((at for at in starts if losses[at] == min(losses[at : at + _OPENING])), None)
    if first is None:
        return None
    threshold, last = _TOLERANCE * fmean(losses[first : first + _OPENING]), first
    for at in range(first, len(losses)):
        last = at if losses[at] <= threshold else last
        if at - last == _PATIENCE:
            return first, last, True
    return first, last, False


class SWAD(Averaging):
    """The mean over every step in the valley of the validation loss (Cha et al., 2021).

    A segment is the steps between two evaluations. It takes four copies of the weights.
    """

    def __init__(self, parameters: list[Tensor], steps: int, evaluations: int) -> None:
        super().__init__(parameters)
        self._steps, self._evaluations = steps, min(evaluations, steps)
        self._segment = self._new_copy()
        # The last three segments until the valley opens. Then two of them are sums: of the
        # segments in the valley, and of those since, which a later low loss would bring in.
        self._slots = [self._new_copy() for _ in range(_OPENING)]
        self.progress = {"losses": [], "steps": 0}

    @torch.no_grad()
    def after_step(self, steps_done: int, loss: Callable[[], float]) -> None:
        if self.has_ended():
            return
        self.progress["steps"] += 1
        foreach_lerp_(self._segment, self._parameters, 1 / self.progress["steps"])
        if steps_done * self._evaluations // self._steps > len(self.progress["losses"]):
            self.progress["steps"] = 0
            self._end_segment(loss())

    def admit(self, parameter: Tensor) -> None:
        super().admit(parameter)
        if found := valley(self.progress["losses"]):
            first, last, _ = found
            self._slots[first % _OPENING][-1] *= last - first + 1
            self._slots[(first + 1) % _OPENING][-1] *= len(self.progress["losses"]) - 1 - last

    def possible_ends(self) -> list[int]:
        if found := valley(self.progress["losses"]):
            return [found[1]]
        return list(reversed(range(len(self.progress["losses"]))))[:_OPENING]

    def has_ended(self) -> bool:
        found = valley(self.progress["losses"])
        return found is not None and found[2]

    def result(self) -> list[Tensor]:
        losses = self.progress["losses"]
        if not (found := valley(losses)):
            return self._slots[(len(losses) - 1) % _OPENING]
        first, last, _ = found
        return [total / (last - first + 1) for total in self._slots[first % _OPENING]]

    def _end_segment(self, loss: float) -> None:
        losses = self.progress["losses"]
        was_open = valley(losses) is not None
        losses.append(loss)
        if not was_open:
            slot = self._slots[(len(losses) - 1) % _OPENING]
            for tensor, mean in zip(slot, self._segment, strict=True):
                tensor.copy_(mean)
        if not (found := valley(losses)):
            return
        first, last, _ = found
        inside, since, third = (self._slots[(first + step) % _OPENING] for step in range(_OPENING))
        if not was_open and last == first + 1:
            _move_sum(since, inside)
        foreach_add_(since, self._segment if was_open else third)
        if last == len(losses) - 1:
            _move_sum(since, inside)


def _move_sum(source: list[Tensor], into: list[Tensor]) -> None:
    foreach_add_(into, source)
    foreach_zero_(source)
