"""What the five adaptation baselines share. They train in a stack of one."""

from typing import Any

from torch import Tensor, nn
from torch.nn import functional as F

from dgsweep_trainers.adaptation.frequent_words import FrequentWords
from dgsweep_trainers.architectures.backbone import Backbone
from dgsweep_trainers.architectures.word_level.layers import keep_mask
from dgsweep_trainers.examples import Texts
from dgsweep_trainers.job import Job
from dgsweep_trainers.state.weights import WORD_IDS, Weights

# Rounding the number of rows keeps the matrix library to a few compiled shapes.
_SHAPE_STEP = 32


class Network(Backbone):
    """The backbone of one baseline. By default, it reads words through a `table` that it sets."""

    table: FrequentWords

    def __init__(self, job: Job) -> None:
        super().__init__()
        self.runtime = job.runtime
        self.method: Any = job.members[0].method

    def prepare(self, texts: Texts) -> Any:
        return self.table(texts)

    def word_vectors(self) -> nn.Parameter:
        return self.table.rows

    def new_head(self, classes: int) -> nn.Module:
        return glorot_linear(self.width, classes)

    def portable(self, values: Weights) -> Weights:
        """Leaves out the word ids, because every stage finds its frequent words for itself."""
        return {name: value for name, value in values.items() if name != WORD_IDS}


class Dropout(nn.Dropout):
    """Draws its masks five times faster than torch's."""

    def forward(self, x: Tensor) -> Tensor:
        return x * keep_mask(x, self.p) if self.training else x


def glorot_linear(inputs: int, outputs: int) -> nn.Linear:
    """Returns a layer that is initialised as Keras's are."""
    layer = nn.Linear(inputs, outputs)
    nn.init.xavier_uniform_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer


def with_blank_rows(rows: Tensor) -> Tensor:
    """Appends at least one row of zeros, up to a round number."""
    return F.pad(rows, (0, 0, 0, _SHAPE_STEP - len(rows) % _SHAPE_STEP))


def linear_on_tokens(rows: Tensor, layer: nn.Linear) -> Tensor:
    """Applies a layer to any number of rows, in their precision."""
    weights = [parameter.to(rows.dtype) for parameter in layer.parameters()]
    return F.linear(with_blank_rows(rows), *weights)[: len(rows)]
