"""What the four word-level architectures share."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import ClassVar

from torch import Tensor, nn

from dgsweep_trainers.architectures import settings
from dgsweep_trainers.architectures.backbone import Backbone, Gates
from dgsweep_trainers.architectures.word_level.layers import Dropout, Head, Initialiser
from dgsweep_trainers.architectures.word_level.word_table import Words, WordTable
from dgsweep_trainers.examples import Texts
from dgsweep_trainers.job import Job
from dgsweep_trainers.state.weights import WORD_ROWS, Weights
from dgsweep_trainers.streams import stream_seed


class WordLevel(Backbone):
    # The number of units behind each of HAT's gates.
    gate_sizes: dict[str, int]
    # Whether `encode` reads any gate.
    gates_within: ClassVar[bool] = True

    def __init__(self, job: Job, dropout: float = 0.0) -> None:
        super().__init__()
        assert isinstance(job.architecture, settings.WordLevel)
        self.runtime = job.runtime
        self.draw = Initialiser([member.seed for member in job.members], job.runtime)
        self.table = WordTable(job, job.architecture.frozen_vectors)
        self.vector_size = self.table.rows.shape[-1]
        self.dropout = Dropout(dropout)
        self.word_dropout = Dropout(job.architecture.word_dropout)

    @abstractmethod
    def encode(self, words: Words, gates: Gates) -> Tensor:
        """Returns the features, [models, batch, width], before the "features" gate."""

    @abstractmethod
    def protection(self, used: Gates) -> dict[str, Tensor]:
        """Returns how far HAT protects each parameter, from 0 to 1, given the units in use.

        A parameter that is left out is wholly fixed after the first domain.
        """

    def forward(self, words: Words, gates: Gates | None = None) -> Tensor:
        features = self.encode(words, gates or {}).to(self.runtime.dtype)
        return gated(features, gates or {}, "features")

    def under_each(self, words: Words, each_gates: Sequence[Gates]) -> list[Tensor]:
        """Returns the features under each of several sets of gates."""
        if self.gates_within:
            return [self(words, gates) for gates in each_gates]
        features = self(words)
        return [gated(features, gates, "features") for gates in each_gates]

    def prepare(self, texts: Texts) -> Words:
        words = self.table(texts)
        if not (self.training and self.word_dropout.rate):
            return words
        return words.blanked(self.word_dropout(words.vectors.new_ones(words.positions.shape)) == 0)

    def word_vectors(self) -> nn.Parameter:
        return self.table.rows

    def new_head(self, classes: int) -> nn.Module:
        return Head(self.draw, self.width, classes)

    def reseed(self, seeds: list[int]) -> None:
        self.dropout.reseed(seeds)
        if self.word_dropout.rate:
            self.word_dropout.reseed([stream_seed(seed, "words") for seed in seeds])

    def portable(self, values: Weights) -> Weights:
        return values | self.table.portable(values[WORD_ROWS])

    def aligned(self, weights: Weights, name: str) -> Tensor:
        return self.table.aligned(weights) if name == WORD_ROWS else weights[name]


def gated(x: Tensor, gates: Gates, name: str) -> Tensor:
    """Scales the last axis of `x` by the named gate, if there is one."""
    if name not in gates:
        return x
    return x * gates[name].to(x.dtype).view(len(x), *[1] * (x.dim() - 2), -1)
