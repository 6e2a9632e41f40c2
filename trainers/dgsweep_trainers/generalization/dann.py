"""Domain-adversarial training among the sources."""

from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional as F

from dgsweep_trainers.examples import Examples
from dgsweep_trainers.generalization.erm import ERM, perceptron
from dgsweep_trainers.job import Job
from dgsweep_trainers.learner import Stepper
from dgsweep_trainers.optimiser import Group


class DANN(ERM):
    """Trains the discriminator on the features of the encoder's own batch.

    DomainBed gives the discriminator steps of its own. Here the encoder takes as many steps as
    ERM's.
    """

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        hidden = [self.method.width] * (self.method.layers - 1)
        self.discriminator = perceptron(self.backbone.width, *hidden, self.sources)

    def groups(self) -> dict[str, Group]:
        betas = (self.method.beta1, self.method.beta2)
        model = super().groups()["model"].without(self.discriminator.parameters())
        groups = {"model": model, "discriminator": self.group_of(self.discriminator)}
        return {name: replace(group, betas=betas) for name, group in groups.items()}

    def step(self, batch: Examples, loop: Stepper) -> None:
        encoded = self.encode(batch)
        for _ in range(self.method.discriminator_steps):
            detached = encoded.features.detach().requires_grad_()
            loop.update(self.discriminator_loss(detached), "discriminator")
        confusion = self.method.weight * self.discriminator_loss(encoded.features)
        loop.update(self.loss(encoded, loop) - confusion)

    def discriminator_loss(self, features: Tensor) -> Tensor:
        domains = torch.arange(self.sources, device=features.device)[:, None]
        logits = self.discriminator(features).movedim(-1, 1)
        losses = F.cross_entropy(logits, domains.expand(features.shape[:2]), reduction="none")
        if not self.method.gradient_penalty:
            return losses.mean()
        [slopes] = torch.autograd.grad(losses.sum(), features, create_graph=True)
        return losses.mean() + self.method.gradient_penalty * slopes.square().sum(-1).mean()
