"""Domain generalisation by causal adjustment (Wang et al., 2024)."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from dgsweep_trainers.examples import Texts
from dgsweep_trainers.generalization.erm import ERM, Sources, perceptron
from dgsweep_trainers.job import Job
from dgsweep_trainers.learner import MAIN_OUTPUT, Stepper


class Causal(ERM):
    """Splits the features into an invariant and a domain-specific part.

    The invariant part is trained to predict equally well with and without adjusting for the domain.
    The backbone's head is the paper's f_joint. docs/methods.md lists what the paper leaves open.
    """

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        width = self.backbone.width
        self.invariant = perceptron(width, width, width, width)
        self.specific = perceptron(width, width, width, width)
        self.domain_head = nn.Linear(width, self.sources)
        self.invariant_head = nn.Linear(width, job.classes)
        self.backdoor_head = nn.Linear(2 * width, job.classes)
        self.domain_embeddings = nn.Parameter(torch.randn(self.sources, width))
        self.uses_specific = self.method.without != "specific"

    def loss(self, batch: Sources, loop: Stepper) -> Tensor:
        return torch.stack(list(self.terms(batch).values())).sum()

    def terms(self, batch: Sources) -> dict[str, Tensor]:
        features, labels = batch.features.flatten(0, 1), batch.labels.flatten()
        invariant = self.invariant(features)
        plain = self.example_losses(self.invariant_head(invariant), labels)
        adjusted = self.example_losses(self.backdoor(invariant), labels)
        gap = plain - adjusted if self.method.square == "example" else (plain - adjusted).mean()
        terms = {
            "classification": plain.mean(),
            "backdoor": self.method.alpha * adjusted.mean(),
            "adjustment": self.method.beta * gap.square().mean(),
        }
        if self.uses_specific:
            specific = self.specific(features)
            domains = torch.arange(len(labels), device=labels.device) // batch.labels.shape[1]
            terms["specific"] = F.cross_entropy(self.domain_head(specific), domains)
            terms["joint"] = self.example_losses(self.logits(invariant + specific), labels).mean()
        return terms

    def backdoor(self, invariant: Tensor) -> Tensor:
        """Returns log Σ_d P(d) · P(y | m_inv, d), with P(d) uniform over the sources."""
        pairs = torch.broadcast_tensors(invariant[..., None, :], self.domain_embeddings)
        by_domain = self.backdoor_head(torch.cat(pairs, dim=-1)).log_softmax(-1)
        return by_domain.logsumexp(dim=-2) - math.log(self.sources)

    def outputs(self, texts: Texts) -> dict[str, Tensor]:
        parts = self.representations(texts)
        alone = main = self.invariant_head(parts["invariant"]).log_softmax(-1)
        if self.uses_specific:
            main = self.head(parts["invariant"] + parts["specific"]).log_softmax(-1)
        adjusted = self.backdoor(parts["invariant"])
        return {MAIN_OUTPUT: main, "invariant": alone, "backdoor": adjusted}

    def representations(self, texts: Texts) -> dict[str, Tensor]:
        features = self.features(texts)
        parts = {"features": features, "invariant": self.invariant(features)}
        return parts | ({"specific": self.specific(features)} if self.uses_specific else {})
