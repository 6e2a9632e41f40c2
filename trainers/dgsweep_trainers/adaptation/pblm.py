"""The encoder and the classifier of the pivot-based language model (Ziser and Reichart, 2018)."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor, nn

from dgsweep_trainers.adaptation.base import Network
from dgsweep_trainers.adaptation.convolution import TAPS, PooledConvolution
from dgsweep_trainers.adaptation.frequent_words import FrequentWords, Tokens
from dgsweep_trainers.adaptation.frozen import FrozenFront
from dgsweep_trainers.adaptation.lane_lstm import LaneLSTM
from dgsweep_trainers.architectures.word_level.layers import Head, Initialiser
from dgsweep_trainers.devices.runtime import Runtime
from dgsweep_trainers.examples import Texts
from dgsweep_trainers.job import Job
from dgsweep_trainers.learner import Learner


class PivotEncoder(Network):
    """Random word vectors and a left-to-right LSTM. It gives a state per token, not per text."""

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.width = self.method.hidden
        self.table = FrequentWords(job, self.method.words, self.method.embedding)
        self.lstm = LaneLSTM(job.runtime, self.table.size, self.width)

    def forward(self, words: Tokens) -> Tokens:
        return Tokens.in_order(self.lstm(words.spread(), words.lengths), words.lengths)


class PivotStage(Learner):
    """Takes over its parent's encoder. All stages read the same text, so their words agree."""

    def inherits(self, name: str) -> bool:
        return name.startswith("backbone.")

    def states(self, texts: Texts) -> Tensor:
        return self.features(texts).rows


class LastState(nn.Module):
    def __init__(self, runtime: Runtime, width: int) -> None:
        super().__init__()
        self._runtime = runtime
        self.lstm = LaneLSTM(runtime, width, width)

    def forward(self, states: Tokens) -> Tensor:
        ends = self._runtime.tensor(np.cumsum(states.lengths) - 1)
        return self.lstm(states.rows, states.lengths)[ends].to(self._runtime.dtype)


class SourcePBLM(PivotStage):
    """A CNN or an LSTM over the encoder's states, all trained from scratch on source labels."""

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        size = width = self.backbone.width
        self.reader: nn.Module
        if self.method.classifier == "cnn":
            width = self.method.filters
            glorot = (2 / (TAPS * (size + width))) ** 0.5
            self.reader = PooledConvolution(job.runtime, size, width, glorot)
        else:
            self.reader = LastState(job.runtime, size)
        self.head = Head(Initialiser([job.members[0].seed], job.runtime), width, job.classes)

    def forward(self, words: Tokens) -> Tensor:
        return self.classify(self.backbone(words))

    def classify(self, states: Tokens) -> Tensor:
        return self.head(self.reader(states)[None])


class PBLM(FrozenFront, SourcePBLM):
    """The same classifier over the pre-trained encoder, which stays as it is."""

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.backbone.requires_grad_(False)

    def encode(self, texts: Texts) -> Sequence[Tensor]:
        return self.states(texts).split(texts.lengths.ravel().tolist())

    def logits(self, encoded: Tensor, texts: Texts) -> Tensor:
        return self.classify(Tokens.in_order(encoded, texts.lengths.ravel()))
