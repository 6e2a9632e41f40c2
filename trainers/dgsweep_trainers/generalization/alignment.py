"""Methods that make the sources' features alike: CORAL and MMD."""

import itertools
from collections.abc import Sequence

import torch
from torch import Tensor

from dgsweep_trainers.generalization.erm import ERM, Sources
from dgsweep_trainers.learner import Stepper

_MMD_GAMMAS = (1e-3, 1e-2, 1e-1, 1.0, 1e1, 1e2, 1e3)


class CORAL(ERM):
    def loss(self, batch: Sources, loop: Stepper) -> Tensor:
        gaps = [self.gap(x, y) for x, y in itertools.combinations(batch.features, 2)]
        return super().loss(batch, loop) + self.method.weight * torch.stack(gaps).mean()

    def gap(self, x: Tensor, y: Tensor) -> Tensor:
        of_means = (x.mean(0) - y.mean(0)).square().mean()
        return of_means + (_covariance(x) - _covariance(y)).square().mean()


class MMD(CORAL):
    def gap(self, x: Tensor, y: Tensor) -> Tensor:
        return squared_mmd(x, y, _MMD_GAMMAS)


def _covariance(x: Tensor) -> Tensor:
    # torch.cov checks a value on the host, which would stall a GPU at every step.
    centred = x - x.mean(0)
    return centred.T @ centred / (len(x) - 1)


def squared_mmd(x: Tensor, y: Tensor, gammas: Sequence[float]) -> Tensor:
    """Returns the biased estimate, under a sum of the kernels exp(−γ‖a − b‖²)."""
    both = torch.cat([x, y])
    # The matrix-product form leaves rounding on the diagonal, which the narrow kernels magnify.
    distances = torch.cdist(both, both, compute_mode="donot_use_mm_for_euclid_dist").square()
    kernel = torch.exp(-distances[..., None] * both.new_tensor(gammas)).sum(-1)
    signs = torch.cat([x.new_full([len(x)], 1 / len(x)), y.new_full([len(y)], -1 / len(y))])
    return signs @ kernel @ signs
