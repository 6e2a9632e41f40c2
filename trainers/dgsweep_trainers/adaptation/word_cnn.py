"""The network, the batches and the loss terms that DAS and ACAN share."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from dgsweep_trainers.adaptation.base import Dropout, Network, glorot_linear
from dgsweep_trainers.adaptation.convolution import PooledConvolution
from dgsweep_trainers.adaptation.frequent_words import FrequentWords, Tokens
from dgsweep_trainers.examples import Examples
from dgsweep_trainers.job import Job
from dgsweep_trainers.learner import Learner, Stepper
from dgsweep_trainers.streams import stream

MAX_CLASS_NORM = 3.0
_MAX_STEPS = 500
# The reference code's epoch is all its text, which is this many times its labelled rows. Going by
# the labelled rows gives a method and its control, which reads nothing else, the same steps.
_TEXTS_PER_LABELLED = 6
_RAMP_EPOCHS = 30
FLOOR = 1e-7


class WordCNN(Network):
    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.width = self.method.filters
        self.table = FrequentWords(job, self.method.words)
        self.convolution = PooledConvolution(job.runtime, self.table.size, self.width, 0.01)

    def forward(self, tokens: Tokens) -> Tensor:
        return self.convolution(tokens)[None]

    def new_head(self, classes: int) -> nn.Module:
        return nn.Sequential(Dropout(self.method.dropout), glorot_linear(self.width, classes))


class SourceCNN(Learner):
    """Trains on source labels alone. Every batch is drawn with replacement."""

    def batches(self, seed: int, epoch: int) -> list[np.ndarray]:
        job, size = self.job, self.job.settings.batch_size
        usual = min(_MAX_STEPS, max(1, _TEXTS_PER_LABELLED * len(job.train) // size))
        steps = self.method.steps or usual
        draws = stream(seed, "batches", job.domains, epoch)
        return list(draws.integers(len(job.train), size=(steps, size)))

    def step(self, batch: Examples, loop: Stepper) -> None:
        self.descend(self.source_loss(self.features(batch.texts), batch), loop)

    def source_loss(self, features: Tensor, batch: Examples) -> Tensor:
        return self.cross_entropy(self.head(features), batch)

    def descend(self, loss: Tensor, loop: Stepper, group: str = "model") -> None:
        """Takes a step that moves the heads, and then caps each class's weights."""
        loop.update(loss, group)
        with torch.no_grad():
            for layer in self.modules():
                if isinstance(layer, nn.Linear):
                    layer.weight.renorm_(2, 0, MAX_CLASS_NORM)


def feature_divergence(first: Tensor, second: Tensor) -> Tensor:
    """Returns J, the symmetric KL divergence of two batches' mean features, scaled to sum to 1."""
    means = torch.stack([first.mean(dim=-2), second.mean(dim=-2)])
    p, q = (means / means.sum(-1, keepdim=True).clamp(min=FLOOR)).clamp(FLOOR, 1)
    return ((p - q) * (p.log() - q.log())).sum()


def ramp(epoch: int) -> float:
    """Returns a weight that rises from 0 to 1, so that early pseudo-labels count for little."""
    return math.exp(-5 * (1 - min(epoch / _RAMP_EPOCHS, 1)) ** 2) if epoch else 0.0
