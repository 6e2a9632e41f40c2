"""What every architecture provides."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn

from dgsweep_trainers.devices.process_group import SINGLE_PROCESS, ProcessGroup
from dgsweep_trainers.examples import Texts
from dgsweep_trainers.state.weights import Weights

# HAT's unit masks by gate name, each [models, units]. The gate of the output is "features".
Gates = Mapping[str, Tensor]


class Backbone(nn.Module):
    """Maps texts, [models, batch], to features, [models, batch, width].

    Call it as `backbone(backbone.prepare(texts))`. In a stack of several models, every parameter
    and buffer has a leading model axis. For a new network over word vectors, subclass
    `WordNetwork`.

    Attributes:
        width: The size of the features. A subclass sets it in `__init__`.
        process_group: The workers among which `forward` splits a batch.
        token_budget: How many padded tokens one evaluation pass takes.
    """

    width: int
    process_group: ProcessGroup = SINGLE_PROCESS
    token_budget: int = 8192

    def prepare(self, texts: Texts) -> Any:
        """Turns texts, [models, batch], into the input of `forward`, by default unchanged."""
        return texts

    @abstractmethod
    def word_vectors(self) -> nn.Parameter:
        """Returns the embedding table, which has no weight decay."""

    @abstractmethod
    def new_head(self, classes: int) -> nn.Module:
        """Returns a new linear layer from [models, batch, width] to [models, batch, classes]."""

    def reseed(self, seeds: list[int]) -> None:
        """Starts each model's dropout stream for a step. torch's generator is already seeded."""

    def attention(self, texts: Texts, gates: Gates) -> Tensor | None:
        """Returns the weight of each token, [models, batch, tokens], or None if there are none."""
        return None

    def portable(self, values: Weights) -> Weights:
        """Converts tensors named and shaped like one model's state for use by another stage.

        A word-level table holds only its own stage's words, so this adds the ids of its rows.
        """
        return values

    def aligned(self, weights: Weights, name: str) -> Tensor:
        """Returns one tensor of a `portable` result, in the layout of this stage's parameter.

        The rows of words that it lacks are zero.
        """
        return weights[name]
