"""Which of a stage's tensors the next stage takes over.

It is all of them, unless the next stage's `__init__` has made one for that stage: in another
shape, or as a constant such as an anchor or a teacher. A parent leaves the marks that tell.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field

import torch
from torch import nn

from dgsweep_trainers.state import checksum
from dgsweep_trainers.weights import Weights, prefixed, section

_CONSTANT, _RESIZED = "constant", "resized"


@dataclass
class FirstState:
    """One member's state as `__init__` made it, before any of it was inherited."""

    shapes: dict[str, torch.Size] = field(default_factory=dict)
    # Of the buffers and frozen parameters that a method has added.
    checksums: dict[str, int] = field(default_factory=dict)

    def marks(self, last: Weights) -> Weights:
        """What the next stage must know about the state that this one has ended with."""
        resized = [
            name
            for name, tensor in last.items()
            if tensor.shape != self.shapes.get(name)
            and (name in self.shapes or not isinstance(tensor, nn.Parameter))
        ]
        constant = [
            name
            for name, first in self.checksums.items()
            if name in last and name not in resized and checksum(last[name]) == first
        ]
        return _marked(_RESIZED, resized) | _marked(_CONSTANT, constant)


def taken_over(own: Weights, parent: Weights) -> Weights:
    """The parent's values for a stage's own tensors. One that the parent lacks starts afresh."""
    constant, resized = section(_CONSTANT, parent), section(_RESIZED, parent)
    return {
        name: parent[name]
        for name, tensor in own.items()
        if name in parent
        and name not in constant
        and (name in resized or tensor.shape == parent[name].shape)
    }


def grown(parent: Weights) -> Weights:
    """What the parent resized or registered after its `__init__`."""
    return {name: parent[name] for name in section(_RESIZED, parent) if name in parent}


def _marked(mark: str, names: Iterable[str]) -> Weights:
    return prefixed(mark, {name: torch.tensor(True) for name in names})
