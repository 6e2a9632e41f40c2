"""Mixup between domains. Token ids cannot be blended, so the pooled features are."""

import numpy as np
from torch import Tensor

from dgsweep_trainers.generalization.erm import ERM, Sources
from dgsweep_trainers.learner import Stepper


class Mixup(ERM):
    def loss(self, batch: Sources, loop: Stepper) -> Tensor:
        draws, alpha, tensor = loop.stream("mixup"), self.method.alpha, self.job.runtime.tensor
        ring = draws.permutation(self.sources)
        first, second = tensor(ring), tensor(np.roll(ring, -1))
        share = tensor(draws.beta(alpha, alpha, self.sources) if alpha else np.ones(self.sources))
        blended = batch.features[second].lerp(batch.features[first], share[:, None, None])
        logits = self.logits(blended)
        of_first, of_second = (self.risks(logits, batch.labels[side]) for side in (first, second))
        return of_second.lerp(of_first, share).mean()
