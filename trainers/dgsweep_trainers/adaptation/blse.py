"""Bilingual sentiment embeddings, with the two domains as the languages (Barnes et al., 2018)."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from dgsweep_trainers.adaptation.base import Network
from dgsweep_trainers.adaptation.corpus import all_text, commonest, source_text
from dgsweep_trainers.adaptation.frozen import FrozenFront
from dgsweep_trainers.adaptation.pivots import choose_pivots, words_of
from dgsweep_trainers.examples import Examples, Texts, starts_of
from dgsweep_trainers.job import Job
from dgsweep_trainers.learner import Stepper
from dgsweep_trainers.optimiser import Group


class ProjectedMeans(Network):
    """A text's mean word vector, through the source's map M. The vectors never train."""

    token_budget = 2**16

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        assert job.vectors is not None
        self.vectors, self.width = job.vectors, job.vectors.shape[1]
        self.source_map = nn.Linear(self.width, self.width, bias=False)

    def prepare(self, texts: Texts) -> Tensor:
        words, places = np.unique(texts.packed(), return_inverse=True)
        tensor, starts = self.runtime.tensor, starts_of(texts.lengths.ravel())
        return F.embedding_bag(
            tensor(places), tensor(self.vectors[words]), tensor(starts), mode="mean"
        )

    def forward(self, means: Tensor) -> Tensor:
        return self.source_map(means)[None]

    def new_head(self, classes: int) -> nn.Module:
        width = self.width
        return nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, classes))


class SourceBLSE(FrozenFront):
    """Reads every text through the source's map."""

    def groups(self) -> dict[str, Group]:
        return {"model": Group([*self.parameters()], [])}

    def encode(self, texts: Texts) -> Sequence[Tensor]:
        return self.backbone.prepare(texts).split(1)

    def logits(self, encoded: Tensor, texts: Texts) -> Tensor:
        return self(encoded)


class BLSE(SourceBLSE):
    """Trains through M and predicts through the target's map M', which a lexicon ties to M.

    The epoch is chosen on the source's validation texts, read through M' as a target's would be.
    """

    backbone: ProjectedMeans

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.target_map = nn.Linear(self.backbone.width, self.backbone.width, bias=False)

    def step(self, batch: Examples, loop: Stepper) -> None:
        alpha, logits = self.method.alpha, self(self.encoded_training(batch.texts))
        projection = alpha * self.projection_loss()
        loop.update(projection + (1 - alpha) * self.cross_entropy(logits, batch))

    def logits(self, encoded: Tensor, texts: Texts) -> Tensor:
        return self.head(self.target_map(encoded)[None])

    def projection_loss(self) -> Tensor:
        """Returns the mean of (M s − M' t)² over the lexicon, at a cost independent of its size."""
        maps = torch.cat([self.backbone.source_map.weight, -self.target_map.weight], dim=1)
        # The moments are symmetric, so the product that gives the loss is also half its gradient.
        product = maps.detach() @ self._moments
        return (product * (2 * maps - maps.detach())).sum() / len(maps)

    def lexicon(self) -> np.ndarray:
        """Returns source and target word ids, [pairs, 2]. Each word is its own translation."""
        job, method = self.job, self.method
        assert job.unlabelled is not None
        if method.lexicon == "pivots":
            words = words_of(choose_pivots(job, method.pivots, method.min_texts).codes)
        else:
            words = np.intersect1d(source_text(job).values, job.unlabelled.packed())
        tokens = all_text(job).values
        usable = np.isin(tokens, words[self.backbone.vectors[words].any(axis=1)])
        if not usable.any():
            raise ValueError("blse needs a word with a vector that both source and target use")
        return commonest(tokens[usable], method.words)[:, None].repeat(2, axis=1)

    @cached_property
    def _moments(self) -> Tensor:
        pairs = self.job.runtime.tensor(self.backbone.vectors[self.lexicon()]).flatten(1)
        self.diagnostics[0]["lexicon"] = len(pairs)
        return pairs.T @ pairs / len(pairs)
