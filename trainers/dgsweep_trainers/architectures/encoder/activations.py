"""Estimates the memory of an encoder's pass, to decide how much of it to recompute."""

import math
from dataclasses import dataclass

import numpy as np

# Padded tokens in one pass of a model that cannot be packed. A GPU prefers fewer, larger passes.
PIECE_TOKENS = {"cpu": 1024, "cuda": 4096}
# The attention weights that a CPU computes at once, unless one text has more.
PIECE_WEIGHTS = 2**23
# What a layer keeps, in numbers of the precision of its products: for each unit of each token,
# beside those that are always float32, and for each attention weight.
_PER_UNIT, _FLOAT32_PER_UNIT, _PER_WEIGHT = 16, 2, 3
# The gaps in a heap whose blocks come in many sizes.
_GAPS = 1.5
# The layer that is being differentiated also holds gradients and temporaries.
_BACKWARD = 2


@dataclass(frozen=True)
class Recomputation:
    """What a pass recomputes in its backward pass, and so does not keep.

    Attributes:
        layers: How many of the lowest layers keep only their inputs.
        attention: Whether only one piece of a layer's attention weights exists at a time.
    """

    layers: int = 0
    attention: bool = False


@dataclass(frozen=True)
class Activations:
    """The bytes that a pass over texts of these lengths takes."""

    lengths: np.ndarray
    layers: int
    width: int
    heads: int
    number_bytes: int
    device: str

    def to_recompute(self, room: float, every_layer: bool) -> Recomputation:
        """Returns the least recomputation that lets the pass fit in `room` bytes."""
        layers = math.ceil(max(0, self.kept - room) / self.layer)
        if room < self.recomputed:
            return Recomputation(self.layers, attention=self.device == "cpu")
        return Recomputation(self.layers if every_layer else layers)

    def has_room_for_gaps(self, room: float) -> bool:
        return self.device != "cpu" or room >= _GAPS * self._least_if_packed

    def held(self, recomputed: Recomputation) -> float:
        """Returns the bytes held between the pass and its backward pass."""
        return self._inputs + (self.layers - recomputed.layers) * self.layer

    @property
    def kept(self) -> float:
        """The peak if nothing is recomputed."""
        return self.recomputed + (self.layers - 1) * self.layer

    @property
    def recomputed(self) -> float:
        """The peak if each layer is recomputed from its input."""
        return self._inputs + _BACKWARD * self.layer

    @property
    def least(self) -> float:
        """The peak if attention is also recomputed in pieces, in a heap without gaps."""
        longest = int(self.lengths.max())
        # A model that cannot be packed keeps all the layers of one piece instead.
        tokens = min(self.lengths.sum(), max(longest, PIECE_TOKENS[self.device]))
        piece = self.layers * self._bytes(tokens, self.heads * longest * tokens)
        return max(self._least_if_packed, piece)

    @property
    def _least_if_packed(self) -> float:
        weights = min(self._weights, max(PIECE_WEIGHTS, self.heads * self.lengths.max() ** 2))
        return self._inputs + _BACKWARD * self._bytes(self.lengths.sum(), weights)

    @property
    def layer(self) -> float:
        return _GAPS * self._bytes(self.lengths.sum(), self._weights)

    @property
    def _weights(self) -> float:
        return self.heads * np.square(self.lengths, dtype=float).sum()

    @property
    def _inputs(self) -> float:
        # The embeddings keep as much as three layers' inputs.
        numbers = (self.layers + 3) * float(self.lengths.sum()) * self.width
        return numbers * max(4, self.number_bytes)

    def _bytes(self, tokens: float, weights: float) -> float:
        unit = _PER_UNIT * self.number_bytes + _FLOAT32_PER_UNIT * max(4, self.number_bytes)
        # A GPU's fused attention keeps no weights.
        weight = _PER_WEIGHT * self.number_bytes if self.device == "cpu" else 0
        return float(tokens) * self.width * unit + float(weights) * weight
