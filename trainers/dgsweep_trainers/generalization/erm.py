"""Empirical risk minimisation over equal batches of every source, which other methods extend."""

import itertools
from dataclasses import dataclass

import numpy as np
from torch import Tensor, nn

from dgsweep_trainers.examples import Examples
from dgsweep_trainers.job import Job
from dgsweep_trainers.learner import Learner, Stepper
from dgsweep_trainers.streams import stream


@dataclass(frozen=True)
class Sources:
    """One step's batch, encoded and arranged by source domain.

    Attributes:
        features: The backbone's features, [sources, batch, width].
        labels: The class indices, [sources, batch].
    """

    features: Tensor
    labels: Tensor


class ERM(Learner):
    """Minimises the mean of the sources' risks. Most subclasses only override `loss`.

    Each step takes `train.batch_size` rows from every source. It trains one model at a time, and
    the methods defined here have no model axis.

    Attributes:
        sources: The number of source domains, which are in the order of `job.domains`.
    """

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.sources = len(job.domains)

    def loss(self, batch: Sources, loop: Stepper) -> Tensor:
        """Returns the scalar to minimise at this step.

        Args:
            batch: The features and labels of every source.
            loop: The training loop, for schedules (`steps_done`) and randomness (`stream`).
        """
        return self.risks(self.logits(batch.features), batch.labels).mean()

    def step(self, batch: Examples, loop: Stepper) -> None:
        loop.update(self.loss(self.encode(batch), loop))

    def encode(self, batch: Examples) -> Sources:
        """Runs the backbone on the batch that `step` is given, and splits the result by source."""
        labels = self.job.runtime.tensor(batch.labels).view(-1, self.job.settings.batch_size)
        return Sources(self.features(batch.texts)[0].unflatten(0, labels.shape), labels)

    def logits(self, features: Tensor) -> Tensor:
        """Maps features, [..., width], to logits, [..., classes]."""
        return self.head(features[None])[0]

    def risks(self, logits: Tensor, labels: Tensor) -> Tensor:
        """Returns each source's mean cross-entropy, [sources].

        Args:
            logits: [sources, batch, classes].
            labels: [sources, batch].
        """
        return self.example_losses(logits, labels).mean(dim=1)

    def batches(self, seed: int, epoch: int) -> list[np.ndarray]:
        """Returns each step's rows, source after source.

        An epoch has as many rows as the pooled sources, so a small source's rows are repeated.
        """
        train, size = self.job.train, self.job.settings.batch_size
        steps = -(-len(train) // (self.sources * size))
        draws = stream(seed, "batches", self.job.domains, epoch)
        own_rows = (np.flatnonzero(train.domains == source) for source in range(self.sources))
        dealt = [self.deal(rows, steps * size, draws).reshape(steps, size) for rows in own_rows]
        return list(np.concatenate(dealt, axis=1))

    def deal(self, rows: np.ndarray, count: int, draws: np.random.Generator) -> np.ndarray:
        """Returns `count` of one source's `rows`, in the order in which an epoch uses them."""
        return shuffled_cycles(rows, count, draws)


def shuffled_cycles(rows: np.ndarray, count: int, draws: np.random.Generator) -> np.ndarray:
    """Returns `count` of the rows, which are shuffled again each time that they run out."""
    return np.concatenate([draws.permutation(rows) for _ in range(-(-count // len(rows)))])[:count]


def perceptron(*sizes: int) -> nn.Sequential:
    """Returns linear layers of these sizes, with ReLU between them."""
    layers = [(nn.Linear(a, b), nn.ReLU()) for a, b in itertools.pairwise(sizes)]
    return nn.Sequential(*list(itertools.chain(*layers))[:-1])
