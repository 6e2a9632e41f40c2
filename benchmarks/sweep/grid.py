"""The sweep that every side runs, and its data as a researcher would hold it."""

import math
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch

from benchmarks.common import data_of, orphan_job, planned
from dgsweep.datasets.splits import Split
from dgsweep_trainers.state.weights import WORD_IDS, WORD_ROWS
from tests.reference.sequential import Data

METHODS = ("init", "ewc", "imm-mean", "imm-mode", "hat")


@dataclass(frozen=True)
class Case:
    """One trial, as a baseline is handed it."""

    name: str
    architecture: str
    method: Any
    settings: Any
    ordering: tuple
    target: str
    seed: int
    stages: tuple


@dataclass(frozen=True)
class Corpus:
    """A table of just the words in use, and every labelled text padded once."""

    vectors: torch.Tensor
    classes: int
    # By domain.
    train: dict
    validation: dict
    whole: dict


@dataclass(frozen=True)
class Draws:
    """dgsweep's random draws for a trial. Sharing them makes accuracies comparable."""

    weights: dict
    # By stage: the rows of each step of each epoch, and HAT's first gate embedding.
    batches: list
    embeddings: list


class Grid:
    def __init__(self, overrides):
        self._inputs, self.plan = planned("sda", overrides)
        # The trials of each architecture and method.
        self.cells = defaultdict(list)
        for trial in self.plan.manifest.trials:
            recipe = self.plan.stages[trial.stages[-1]].recipe
            parts = (trial.architecture, trial.method, *trial.ordering, trial.target, trial.seed)
            self.cells[trial.architecture, trial.method].append(
                Case(
                    "_".join(map(str, parts)),
                    trial.architecture,
                    recipe.method,
                    recipe.train,
                    trial.ordering,
                    trial.target,
                    trial.seed,
                    trial.stages,
                )
            )
        self.architectures = list(dict.fromkeys(name for name, _ in self.cells))

    def sample(self, size):
        """`size` trials of each cell. A fixed stride takes them round the targets and orderings."""
        chosen = []
        for number, cases in enumerate(self.cells.values()):
            stride = next(n for n in range(7, 1000) if math.gcd(n, len(cases)) == 1)
            for turn in range(min(size, len(cases))):
                chosen.append(cases[(number + turn) * stride % len(cases)])
        return chosen

    def rows_of(self, domain):
        """The labelled rows of a domain, and their labels."""
        table = self._inputs.dataset.rows
        number, split, label = (table[name].to_numpy() for name in ("domain", "split", "label"))
        is_its = number == self._inputs.dataset.domains.index(domain)
        rows = np.flatnonzero(is_its & (split != Split.UNLABELLED))
        return rows, label[rows]

    def draws(self, case):
        stages = map(self.plan.stages.get, case.stages)
        jobs = (orphan_job(self._inputs, stage, torch.device("cpu")) for stage in stages)
        learners = [job.members[0].method.build(job) for job in jobs]
        weights = learners[0].export()
        # The words start from their vectors anyway, so only the row of the padding is kept.
        weights |= {name: weights[name][:1].clone() for name in (WORD_IDS, WORD_ROWS)}
        epochs = range(case.settings.epochs)
        return Draws(
            weights,
            [[learner.batches(case.seed, epoch) for epoch in epochs] for learner in learners],
            [each.embedding.detach()[0] for each in learners if case.method.name == "hat"],
        )

    @cached_property
    def corpus(self):
        dataset, stages = self._inputs.dataset, self.plan.stages.values()
        data = data_of(self._inputs, next(iter(stages)).recipe)
        rows = {domain: self.rows_of(domain) for domain in dataset.domains}
        texts = data.texts[np.concatenate([numbers for numbers, _ in rows.values()])]
        words, width = np.union1d(texts.packed(), [0]), int(texts.lengths.max())

        def padded(texts, labels):
            tokens = np.searchsorted(words, texts.padded())
            tokens = np.pad(tokens, ((0, 0), (0, width - tokens.shape[1])))
            return Data(*(torch.tensor(a).long() for a in (tokens, texts.lengths, labels)))

        stage_of = {stage.domains[0]: stage for stage in stages}
        train, validation = {}, {}
        for domain, stage in stage_of.items():
            for part, examples in (
                (train, data.train(stage)),
                (validation, data.validation(stage)),
            ):
                part[domain] = padded(examples.texts, examples.labels)
        whole = {name: padded(data.texts[at], labels) for name, (at, labels) in rows.items()}
        vectors = torch.tensor(data.vectors[words], dtype=torch.float32)
        return Corpus(vectors, len(dataset.labels), train, validation, whole)
