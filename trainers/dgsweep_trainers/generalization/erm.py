"""Empirical risk minimisation over equal batches of every source: the base of this package."""

import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor, nn

from dgsweep_trainers.examples import Examples
from dgsweep_trainers.job import Job
from dgsweep_trainers.learner import Learner, Stepper
from dgsweep_trainers.streams import stream


@dataclass(frozen=True)
class Sources:
    """One step's batch, by source domain."""

    features: Tensor  # [sources, batch, width]
    labels: Tensor  # [sources, batch]


class ERM(Learner):
    """Most methods only override `loss`. They train in a stack of one, and `batch_size` is per
    source."""

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.method: Any = job.members[0].method
        self.sources = len(job.domains)

    def loss(self, batch: Sources, loop: Stepper) -> Tensor:
        return self.risks(self.logits(batch.features), batch.labels).mean()

    def step(self, batch: Examples, loop: Stepper) -> None:
        loop.update(self.loss(self.encode(batch), loop))

    def encode(self, batch: Examples) -> Sources:
        labels = self.job.runtime.tensor(batch.labels).view(-1, self.job.settings.batch_size)
        return Sources(self.features(batch.texts)[0].unflatten(0, labels.shape), labels)

    def logits(self, features: Tensor) -> Tensor:
        return self.head(features[None])[0]

    def risks(self, logits: Tensor, labels: Tensor) -> Tensor:
        """The mean cross-entropy of each source."""
        return self.example_losses(logits, labels).mean(dim=1)

    def batches(self, seed: int, epoch: int) -> list[np.ndarray]:
        """An epoch has as many rows as the pooled sources, so a small source is gone over again."""
        train, size = self.job.train, self.job.settings.batch_size
        steps = -(-len(train) // (self.sources * size))
        draws = stream(seed, "batches", self.job.domains, epoch)
        own_rows = (np.flatnonzero(train.domains == source) for source in range(self.sources))
        dealt = [self.deal(rows, steps * size, draws).reshape(steps, size) for rows in own_rows]
        return list(np.concatenate(dealt, axis=1))

    def deal(self, rows: np.ndarray, count: int, draws: np.random.Generator) -> np.ndarray:
        """The order in which one source's rows are used."""
        return shuffled_cycles(rows, count, draws)


def shuffled_cycles(rows: np.ndarray, count: int, draws: np.random.Generator) -> np.ndarray:
    return np.concatenate([draws.permutation(rows) for _ in range(-(-count // len(rows)))])[:count]


def perceptron(*sizes: int) -> nn.Sequential:
    """Linear layers of these sizes, with ReLU between them."""
    layers = [(nn.Linear(a, b), nn.ReLU()) for a, b in itertools.pairwise(sizes)]
    return nn.Sequential(*list(itertools.chain(*layers))[:-1])
