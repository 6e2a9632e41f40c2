"""Methods that reweigh or penalise the sources' risks: GroupDRO, IRM, VREx and EQRM."""

from abc import abstractmethod
from statistics import NormalDist

import torch
from torch import Tensor

from dgsweep_trainers.generalization.erm import ERM, Sources
from dgsweep_trainers.job import Job
from dgsweep_trainers.learner import Stepper

_BISECTIONS = 32
# Equal risks would otherwise give a bandwidth of zero.
_MIN_VARIANCE = 1e-12


class GroupDRO(ERM):
    log_q: Tensor

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.register_buffer("log_q", torch.zeros(self.sources))

    def loss(self, batch: Sources, loop: Stepper) -> Tensor:
        by_source = self.risks(self.logits(batch.features), batch.labels)
        self.log_q.copy_((self.log_q + self.method.eta * by_source.detach()).log_softmax(0))
        return self.log_q.exp() @ by_source


class _Annealed(ERM):
    @abstractmethod
    def penalty(self, logits: Tensor, labels: Tensor) -> Tensor: ...

    def loss(self, batch: Sources, loop: Stepper) -> Tensor:
        weight = self.method.weight
        # The warm-up's weight is 1, as in DomainBed, unless the penalty is switched off.
        if weight and not _has_switched(loop, self.method.switch):
            weight = 1.0
        logits = self.logits(batch.features)
        return self.risks(logits, batch.labels).mean() + weight * self.penalty(logits, batch.labels)


class IRM(_Annealed):
    def penalty(self, logits: Tensor, labels: Tensor) -> Tensor:
        # The derivative of CE(w · logits) at w = 1. Two halves give an unbiased square.
        true = logits.take_along_dim(labels[..., None], dim=-1)[..., 0]
        slopes = (logits.softmax(-1) * logits).sum(-1) - true
        if self.class_weights is not None:
            slopes = slopes * self.class_weights[labels]
        return (slopes[:, 0::2].mean(1) * slopes[:, 1::2].mean(1)).mean()


class VREx(_Annealed):
    def penalty(self, logits: Tensor, labels: Tensor) -> Tensor:
        # The sources are the whole population, so no Bessel correction.
        return self.risks(logits, labels).var(correction=0)


class EQRM(ERM):
    def loss(self, batch: Sources, loop: Stepper) -> Tensor:
        by_source = self.risks(self.logits(batch.features), batch.labels)
        if _has_switched(loop, self.method.burn_in, self.method.lr_factor):
            return smoothed_quantile(by_source, self.method.quantile)
        return by_source.mean()


def smoothed_quantile(values: Tensor, level: float) -> Tensor:
    """Returns the quantile of a Gaussian kernel density over the values, found by bisection.

    As in DomainBed, the gradient goes through the two ends of the bracket. That is not the
    quantile's exact derivative.
    """
    bandwidth = 1.06 * values.var().clamp(min=_MIN_VARIANCE).sqrt() * len(values) ** -0.2
    shift = bandwidth * NormalDist().inv_cdf(level)
    low, high = values.min() + shift, values.max() + shift
    with torch.no_grad():
        share = torch.full_like(low, 0.5)
        for step in range(2, _BISECTIONS + 2):
            below = torch.special.ndtr((low.lerp(high, share) - values) / bandwidth).mean()
            share += torch.where(below < level, 1.0, -1.0) * 2.0**-step
    return low.lerp(high, share)


def _has_switched(loop: Stepper, fraction: float, lr_factor: float = 1.0) -> bool:
    """Returns whether this fraction of the steps is done, and restarts the optimisers then."""
    switch = round(fraction * loop.total_steps)
    if loop.steps_done == switch:
        # Adam's moments belong to the old objective, whose gradients had another size.
        loop.restart_optimisers(lr_factor)
    return loop.steps_done >= switch
