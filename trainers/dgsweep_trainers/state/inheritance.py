"""Which of a stage's tensors the next stage takes over.

It is all of them, unless the next stage's `__init__` has made one for that stage: in another shape,
or as a constant such as an anchor or a teacher. The parent leaves marks that tell which those are.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field

import torch
from torch import nn

from dgsweep_trainers.state.tensors import checksum
from dgsweep_trainers.state.weights import Weights, prefixed, section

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


def taken_over(own: Weights, names: Iterable[str], parent: Weights) -> Weights:
    """The parent's values for these of a stage's tensors. One that it lacks starts afresh."""
    constant, resized = section(_CONSTANT, parent), section(_RESIZED, parent)
    fitting = [
        n for n in names if n in parent and (n in resized or own[n].shape == parent[n].shape)
    ]
    # A frozen layer is made again only if it copies inherited weights: it may be a random one.
    frozen = {n for n in fitting if n in constant and isinstance(own[n], nn.Parameter)}
    shapes = {own[name].shape for name in frozen}
    inherited = (*parent.values(), *(t for name, t in own.items() if name not in constant))
    originals = {checksum(tensor) for tensor in inherited if tensor.shape in shapes}
    return {
        name: parent[name]
        for name in fitting
        if name not in constant or (name in frozen and checksum(own[name]) not in originals)
    }


def grown(parent: Weights) -> Weights:
    """What the parent resized or registered after its `__init__`."""
    return {name: parent[name] for name in section(_RESIZED, parent) if name in parent}


def _marked(mark: str, names: Iterable[str]) -> Weights:
    return prefixed(mark, {name: torch.tensor(True) for name in names})
