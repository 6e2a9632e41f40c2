"""Decides which of a stage's tensors the next stage inherits.

It inherits all but those that its `__init__` made for that stage alone: a tensor of another shape,
or a constant such as an anchor or a teacher. The parent stores marks that identify them.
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
    """One member's state as `__init__` made it, before any of it was inherited.

    Attributes:
        shapes: The shape of every tensor.
        checksums: The checksums of the buffers and frozen parameters that the method added.
    """

    shapes: dict[str, torch.Size] = field(default_factory=dict)
    checksums: dict[str, int] = field(default_factory=dict)

    def marks(self, last: Weights) -> Weights:
        """Returns marks for the tensors that training has resized, or has left constant."""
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
    """Returns the parent's value for each of the named tensors that the stage should inherit."""
    constant, resized = section(_CONSTANT, parent), section(_RESIZED, parent)
    fitting = [
        n for n in names if n in parent and (n in resized or own[n].shape == parent[n].shape)
    ]
    # A frozen layer starts afresh only if it copies inherited weights, and not a random one.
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
    """Returns the tensors that the parent resized or registered after its `__init__`."""
    return {name: parent[name] for name in section(_RESIZED, parent) if name in parent}


def _marked(mark: str, names: Iterable[str]) -> Weights:
    return prefixed(mark, {name: torch.tensor(True) for name in names})
