"""Domain adaptive semi-supervised learning (He et al., 2018)."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from dgsweep_trainers.adaptation.corpus import all_text, joined
from dgsweep_trainers.adaptation.word_cnn import SourceCNN, feature_divergence, ramp
from dgsweep_trainers.examples import Examples
from dgsweep_trainers.job import Job
from dgsweep_trainers.learner import MAIN_OUTPUT, Stepper


class DAS(SourceCNN):
    """Adds three terms to the source's loss.

    They are the gap between the domains' features (J), the entropy on the target (H), and the
    disagreement with an ensemble of earlier epochs on all text (Ω).
    """

    # Z: the running mean of the predictions for each text of the corpus.
    ensemble: Tensor

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        assert job.unlabelled is not None
        self.corpus = all_text(job)
        self._source_texts = len(self.corpus) - len(job.unlabelled)
        self.register_buffer("ensemble", torch.zeros(len(self.corpus), job.classes))

    def step(self, batch: Examples, loop: Stepper) -> None:
        if loop.epoch and not loop.step_in_epoch:
            self.update_ensemble()
        method, size, draws = self.method, self.job.settings.batch_size, loop.stream("unlabelled")
        split, end = self._source_texts, len(self.corpus)
        rows = np.stack(
            [draws.integers(*span, size) for span in ((0, split), (split, end), (0, end))]
        )
        features = self.features(joined(batch.texts, self.corpus[rows]))
        labelled, source, target, either = features.split(size, dim=1)
        targets = self.ensemble[self.job.runtime.tensor(rows[-1])].argmax(-1)
        loss = (
            self.source_loss(labelled, batch)
            + method.alignment * feature_divergence(source, target)
            + method.entropy * mean_entropy(self.head(target))
            + method.bootstrap * ramp(loop.epoch) * F.cross_entropy(self.head(either)[0], targets)
        )
        self.descend(loss, loop)

    def update_ensemble(self) -> None:
        [outputs] = self.eval().evaluate(self.outputs, self.corpus)[MAIN_OUTPUT]
        self.ensemble.lerp_(self.job.runtime.tensor(np.exp(outputs)), 1 - self.method.momentum)
        self.train()


def mean_entropy(logits: Tensor) -> Tensor:
    return -(logits.softmax(-1) * logits.log_softmax(-1)).sum(-1).mean()
