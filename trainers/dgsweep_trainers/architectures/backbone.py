"""What every architecture provides."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn

from dgsweep_trainers.examples import Texts
from dgsweep_trainers.process_group import SINGLE_PROCESS, ProcessGroup
from dgsweep_trainers.weights import Weights

# HAT's unit masks by gate name, each [models, units]. The gate of the output is "features".
Gates = Mapping[str, Tensor]


class Backbone(nn.Module):
    """Maps texts of shape [models, batch] to features of shape [models, batch, width].

    In a stack of several models, every parameter and buffer has a leading model axis.
    """

    width: int
    # The workers among whom `forward` splits a batch.
    process_group: ProcessGroup = SINGLE_PROCESS
    # How many padded tokens one evaluation pass takes.
    token_budget: int = 8192

    @abstractmethod
    def prepare(self, texts: Texts) -> Any:
        """Turns texts into the input of `forward`."""

    @abstractmethod
    def word_vectors(self) -> nn.Parameter:
        """The embedding table, which has no weight decay."""

    @abstractmethod
    def new_head(self, classes: int) -> nn.Module:
        """A linear layer from features to logits."""

    def reseed(self, seeds: list[int]) -> None:
        """Starts each member's dropout stream. torch's default generator is already seeded."""

    def attention(self, texts: Texts, gates: Gates) -> Tensor | None:
        """The weight given to each token, if the architecture has such a thing."""
        return None

    def portable(self, values: Weights) -> Weights:
        """Turns tensors shaped like one member's parameters into ones that stand alone."""
        return values

    def aligned(self, weights: Weights, name: str) -> Tensor:
        """The inverse of `portable` for one tensor, with zeros for missing word rows."""
        return weights[name]
