"""A mixture of one expert per source (Guo et al., 2018), with and without the target's text."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from dgsweep_trainers.examples import Texts
from dgsweep_trainers.generalization.alignment import squared_mmd
from dgsweep_trainers.generalization.erm import ERM, Sources, shuffled_cycles
from dgsweep_trainers.job import Job
from dgsweep_trainers.learner import MAIN_OUTPUT, Stepper

_TRAINING_CONFIDENCE = (0.01, 2.0)
_MMD_FLOOR = 1e-4
_SIGMAS = (*(10.0**power for power in range(-6, 7) if power != 1), *range(5, 36, 5))


class MixtureOfExperts(ERM):
    """Weights each expert by how much nearer a text lies to one class mean than to the next.

    With two classes, that is the paper's |d⁺ − d⁻|.
    """

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        del self.head
        width, rank = self.backbone.width, self.method.rank
        self.experts = nn.ModuleList(nn.Linear(width, job.classes) for _ in job.domains)
        bound = (6 / (width + rank)) ** 0.5
        metrics = torch.empty(self.sources, job.classes, width, rank).uniform_(-bound, bound)
        self.metrics = nn.Parameter(metrics)
        shape = (self.sources, job.classes)
        self.register_buffer("means", torch.zeros(*shape, width), False)
        self.register_buffer("present", torch.zeros(shape, dtype=torch.bool), False)

    def deal(self, rows: np.ndarray, count: int, draws: np.random.Generator) -> np.ndarray:
        """Takes the classes in turn, so that every batch has a mean for each."""
        labels = self.job.train.labels[rows]
        classes = np.unique(labels)
        each = -(-count // len(classes))
        by_class = [shuffled_cycles(rows[labels == label], each, draws) for label in classes]
        return np.stack(by_class, axis=1).ravel()[:count]

    def loss(self, batch: Sources, loop: Stepper) -> Tensor:
        return torch.stack(list(self.terms(batch).values())).sum()

    def terms(self, batch: Sources) -> dict[str, Tensor]:
        features, labels = batch.features, batch.labels
        own = torch.eye(self.sources, dtype=torch.bool, device=labels.device)[:, None]
        domains = torch.arange(labels.numel(), device=labels.device) // labels.shape[1]
        means = self._class_means(features.detach().flatten(0, 1), domains, labels.flatten())
        # Both are [source of the text, text, expert].
        confidence = self.confidence(features, *means).clamp(*_TRAINING_CONFIDENCE)
        truth = self.by_expert(features).take_along_dim(labels[..., None, None], dim=-1)[..., 0]
        others = confidence.masked_fill(own, -torch.inf).log_softmax(-1)
        log_weights = confidence.log_softmax(-1)
        return {
            "experts": -(truth * own).sum(-1).mean(1).sum(),
            "mixture": -self.method.weight * (others + truth).logsumexp(-1).mean(1).sum(),
            "entropy": -self.method.entropy * (log_weights.exp() * log_weights).sum(),
        }

    def by_expert(self, features: Tensor) -> Tensor:
        """Returns each expert's log-probabilities, [..., experts, classes]."""
        return torch.stack([expert(features) for expert in self.experts], dim=-2).log_softmax(-1)

    def confidence(self, features: Tensor, means: Tensor, present: Tensor) -> Tensor:
        offsets = features[..., None, None, :] - means
        distances = torch.einsum("...skw,skwr->...skr", offsets, self.metrics).norm(dim=-1)
        nearest = distances.masked_fill(~present, torch.inf).topk(2, largest=False).values
        return (nearest[..., 1] - nearest[..., 0]).where(present.sum(-1) > 1, 0)

    def before_evaluation(self) -> None:
        train, tensor = self.job.train, self.job.runtime.tensor
        features = tensor(self.evaluate(self.representations, train.texts)["features"][0])
        domains, labels = tensor(train.domains), tensor(train.labels)
        self.means, self.present = self._class_means(features, domains, labels)

    def outputs(self, texts: Texts) -> dict[str, Tensor]:
        features = self.features(texts)
        weights = self.confidence(features, self.means, self.present).log_softmax(-1)
        return {MAIN_OUTPUT: (weights[..., None] + self.by_expert(features)).logsumexp(dim=-2)}

    def _class_means(
        self, features: Tensor, domains: Tensor, labels: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Returns the mean of each source's classes, and which of those have any rows."""
        shape = (self.sources, self.job.classes)
        members = F.one_hot(domains * shape[1] + labels, shape[0] * shape[1]).to(features.dtype)
        counts = members.sum(0)
        means = members.T @ features / counts.clamp(min=1)[:, None]
        return means.unflatten(0, shape), counts.view(shape) > 0


class AdaptedMixture(MixtureOfExperts):
    def loss(self, batch: Sources, loop: Stepper) -> Tensor:
        unlabelled = self.job.unlabelled
        assert unlabelled is not None
        rows = loop.stream("unlabelled").integers(len(unlabelled), size=(1, batch.labels.shape[1]))
        target, gammas = self.features(unlabelled[rows])[0], [0.5 / sigma for sigma in _SIGMAS]
        gaps = torch.stack([squared_mmd(source, target, gammas) for source in batch.features])
        return super().loss(batch, loop) + self.method.alignment * gaps.clamp(min=_MMD_FLOOR).sum()
