"""The adversarial category alignment network (Qu et al., 2019)."""

import math

import torch
from torch import Tensor

from dgsweep_trainers.adaptation.corpus import joined
from dgsweep_trainers.adaptation.word_cnn import FLOOR, SourceCNN, feature_divergence, ramp
from dgsweep_trainers.examples import Examples, Texts
from dgsweep_trainers.job import Job
from dgsweep_trainers.learner import MAIN_OUTPUT, Stepper
from dgsweep_trainers.optimiser import Group


class SourceACAN(SourceCNN):
    """DAS's encoder under two heads, which predict together."""

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.second_head = self.backbone.new_head(job.classes)

    def both_heads(self, features: Tensor) -> Tensor:
        """Returns the logits of both heads, [2, texts, classes]."""
        return torch.cat([self.head(features), self.second_head(features)])

    def source_loss(self, features: Tensor, batch: Examples) -> Tensor:
        labels = self.job.runtime.tensor(batch.labels).expand(2, -1)
        return self.example_losses(self.both_heads(features), labels).mean(dim=1).sum()

    def outputs(self, texts: Texts) -> dict[str, Tensor]:
        by_head = self.both_heads(self.features(texts)).log_softmax(-1)
        return {MAIN_OUTPUT: by_head.logsumexp(dim=0, keepdim=True) - math.log(2)}


class ACAN(SourceACAN):
    """Trains the heads to disagree on the target, and the encoder to make them agree."""

    def groups(self) -> dict[str, Group]:
        return super().groups() | {
            "heads": self.group_of(self.head, self.second_head),
            "encoder": self.group_of(self.backbone),
        }

    def step(self, batch: Examples, loop: Stepper) -> None:
        target, size = self.job.unlabelled, self.job.settings.batch_size
        assert target is not None
        texts = joined(batch.texts, target[loop.stream("target").integers(len(target), size=size)])
        self.align(self.features(texts), batch, loop)
        # The heads' phase leaves the encoder as it is, so one pass also serves the next phase.
        features = self.features(texts)
        self.maximise_discrepancy(features.detach(), batch, loop)
        self.minimise_discrepancy(features, batch, loop)
        for _ in range(self.method.encoder_steps - 1):
            self.minimise_discrepancy(self.features(texts), batch, loop)

    def align(self, features: Tensor, batch: Examples, loop: Stepper) -> None:
        source, target = features.chunk(2, dim=1)
        gap = self.method.alignment * feature_divergence(source, target)
        self.descend(self.source_loss(source, batch) + gap, loop)

    def maximise_discrepancy(self, features: Tensor, batch: Examples, loop: Stepper) -> None:
        source, target = features.chunk(2, dim=1)
        reward = self.method.discrepancy * discrepancy(self.both_heads(target).softmax(-1))
        self.descend(self.source_loss(source, batch) - reward, loop, "heads")

    def minimise_discrepancy(self, features: Tensor, batch: Examples, loop: Stepper) -> None:
        source, target = features.chunk(2, dim=1)
        by_head = self.both_heads(target).softmax(-1)
        pairs = pair_cost(target[0], by_head.sum(dim=0).argmax(-1))
        loss = (
            self.source_loss(source, batch)
            + self.method.discrepancy * discrepancy(by_head)
            + self.method.clustering * ramp(loop.epoch) * pairs
        )
        loop.update(loss, "encoder")


def discrepancy(by_head: Tensor) -> Tensor:
    """Returns Δ, the mean absolute difference of the two heads' probabilities."""
    return (by_head[0] - by_head[1]).abs().mean()


def pair_cost(features: Tensor, pseudo_labels: Tensor) -> Tensor:
    """Returns K, which draws pairs with equal pseudo-labels together and pushes others 1 apart."""
    half = len(features) // 2
    first, second = slice(half), slice(half, 2 * half)
    squared = (features[first] - features[second]).square().mean(-1).clamp(min=FLOOR)
    shortfall = (1 - squared.sqrt()).clamp(min=0).square()
    return torch.where(pseudo_labels[first] == pseudo_labels[second], squared, shortfall).mean()
