"""Domain-specific representations for multi-domain sentiment (Liu, Zhang and Liu, 2018)."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from dgsweep_trainers.adaptation.base import Dropout, Network, linear_on_tokens
from dgsweep_trainers.adaptation.frequent_words import FrequentWords, Tokens
from dgsweep_trainers.adaptation.lane_lstm import LaneLSTM
from dgsweep_trainers.examples import Examples, Texts
from dgsweep_trainers.generalization.erm import perceptron
from dgsweep_trainers.job import Job
from dgsweep_trainers.learner import MAIN_OUTPUT, Learner, Stepper
from dgsweep_trainers.optimiser import Group
from dgsweep_trainers.streams import stream

_FIRST_WEIGHT_BOUND = 0.05
_EPOCHS_BEFORE_DECAY = 2
# One pass of an epoch: what it does with a batch, and the training rows that it goes over.
Pass = tuple[Callable[[Examples, Stepper], None], np.ndarray]


@dataclass(frozen=True)
class States:
    values: Tensor  # [tokens, width]
    owners: Tensor  # [texts, tokens]: whether the token is the text's

    def pooled(self, scores: Tensor) -> Tensor:
        """Returns the sum of each text's states, weighted by a softmax of its tokens' scores."""
        weights = scores[..., None, :].where(self.owners, -torch.inf).softmax(-1)
        return weights @ self.values.to(weights.dtype)


class SharedLSTM(Network):
    token_budget = 4096

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.width = 2 * self.method.hidden
        self.table = FrequentWords(job, self.method.words)
        self.lstm = LaneLSTM(job.runtime, self.table.size, self.method.hidden, directions=2)
        self.drop = Dropout(self.method.dropout)

    def forward(self, words: Tokens) -> States:
        values = self.drop(self.lstm(self.drop(words.spread()), words.lengths))
        owners = np.repeat(np.eye(len(words.lengths), dtype=bool), words.lengths, axis=1)
        return States(values, self.runtime.tensor(owners))


class DomainAttention(nn.Module):
    """Pools the shared states by attention, with each domain's descriptor as the query."""

    def __init__(self, domains: int, width: int, units: int) -> None:
        super().__init__()
        self.descriptors = nn.Parameter(torch.empty(domains, width))
        self.query = nn.Linear(width, width, bias=False)
        self.key = nn.Linear(width, width, bias=False)
        self.from_descriptor = nn.Linear(width, units, bias=False)
        self.from_state = nn.Linear(width, units, bias=False)
        self.score = nn.Parameter(torch.empty(units))

    def forward(self, states: States, domains: slice) -> Tensor:
        """Returns the representations, [domains, texts, width]."""
        affinities = self.query(self.descriptors[domains]) @ self.key(self.descriptors).T
        queries = self.from_descriptor(affinities.softmax(-1) @ self.descriptors)
        keys = linear_on_tokens(states.values, self.from_state)
        units = (keys + queries.to(keys.dtype)[:, None]).tanh_()
        scores = units @ self.score.to(units.dtype)[:, None]
        return states.pooled(scores.squeeze(-1).to(queries.dtype))


class Branch(nn.Module):
    """One domain's memory of its training texts, and its own head."""

    memory: Tensor

    def __init__(self, texts: int, width: int, classes: int) -> None:
        super().__init__()
        self.register_buffer("memory", torch.zeros(texts, width))
        self.head = nn.Linear(2 * width, classes)

    def with_context(self, representations: Tensor) -> Tensor:
        context = (representations @ self.memory.T).softmax(-1) @ self.memory
        return torch.cat([context, representations], dim=-1)


class SourceDSR(Learner):
    """Treats the pooled sources as one domain, with one branch and no domain classifier."""

    backbone: SharedLSTM
    branches: Any

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        del self.head
        self.rows = self.rows_by_branch()
        width = self.backbone.width
        self.attend = DomainAttention(len(self.rows), width, self.method.attention)
        self.branches = nn.ModuleList(Branch(len(rows), width, job.classes) for rows in self.rows)
        init_uniform(self.backbone.lstm, self.attend, self.branches)

    def rows_by_branch(self) -> list[np.ndarray]:
        return [np.arange(len(self.job.train))]

    def passes(self, epoch: int) -> list[Pass]:
        each: list[Pass] = [(partial(self.classify, n), rows) for n, rows in enumerate(self.rows)]
        return each[::-1] if epoch % 2 else each

    def batches(self, seed: int, epoch: int) -> list[np.ndarray]:
        draws, size = stream(seed, "batches", self.job.domains, epoch), self.job.settings.batch_size
        orders = [draws.permutation(rows) for _, rows in self.passes(epoch)]
        return [order[at : at + size] for order in orders for at in range(0, len(order), size)]

    def lr_factor(self, epoch: int) -> float:
        return self.method.lr_decay ** max(epoch - _EPOCHS_BEFORE_DECAY, 0)

    def step(self, batch: Examples, loop: Stepper) -> None:
        action, _ = self._current_pass(loop)
        action(batch, loop)

    def classify(self, number: int, batch: Examples, loop: Stepper) -> None:
        _, step_in_pass = self._current_pass(loop)
        if step_in_pass == 0:
            self.refresh_memory(number)
        logits = self.logits(number, self.represent(number, batch.texts))
        loop.update(self.example_losses(logits, self.job.runtime.tensor(batch.labels)).sum())

    def refresh_memory(self, number: int) -> None:
        texts = self.job.train.texts[self.rows[number]]
        found = self.eval().evaluate(lambda part: {"rows": self.represent(number, part)}, texts)
        self.branches[number].memory.copy_(self.job.runtime.tensor(found["rows"][0]))
        self.train()

    def represent(self, number: int, texts: Texts) -> Tensor:
        return self.attend(self.features(texts), slice(number, number + 1))

    def logits(self, number: int, representations: Tensor) -> Tensor:
        branch = self.branches[number]
        return branch.head(self.backbone.drop(branch.with_context(representations)))

    def log_shares(self, states: States) -> Tensor | float:
        """Returns the logarithm of each branch's weight, [branches, texts, 1]."""
        return -math.log(len(self.branches))

    def outputs(self, texts: Texts) -> dict[str, Tensor]:
        states = self.features(texts)
        logits = [self.logits(n, each) for n, each in enumerate(self.attend(states, slice(None)))]
        weighted = torch.stack(logits).log_softmax(-1) + self.log_shares(states)
        return {MAIN_OUTPUT: weighted.logsumexp(dim=0, keepdim=True)}

    def _current_pass(self, loop: Stepper) -> tuple[Callable[[Examples, Stepper], None], int]:
        """Returns the action of the current pass, and how many steps that pass has taken."""
        step = loop.step_in_epoch
        for action, rows in self.passes(loop.epoch):
            steps = math.ceil(len(rows) / self.job.settings.batch_size)
            if step < steps:
                return action, step
            step -= steps
        raise IndexError("the epoch has no such step")


class DSR(SourceDSR):
    """A branch per source, and a domain classifier that the shared LSTM learns to mislead.

    The paper has no branch for an unseen domain. Here all branches answer, weighted by how likely
    the domain classifier finds each source.
    """

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.domain_classifier = perceptron(self.backbone.width, self.method.hidden, len(self.rows))
        init_uniform(self.domain_classifier)

    def rows_by_branch(self) -> list[np.ndarray]:
        return [np.flatnonzero(self.job.train.domains == n) for n in range(len(self.job.domains))]

    def groups(self) -> dict[str, Group]:
        factor = self.method.domain_lr_factor
        return {
            "model": self.group_of(self.backbone, self.attend, self.branches),
            "domain classifier": self.group_of(self.domain_classifier, lr_factor=factor),
            "adversary": self.group_of(self.backbone, lr_factor=factor),
        }

    def passes(self, epoch: int) -> list[Pass]:
        # A lone source has no other to be mistaken for.
        adversarial = [self.train_discriminator, self.train_adversary] if len(self.rows) > 1 else []
        pooled = np.arange(len(self.job.train))
        return super().passes(epoch) + [(action, pooled) for action in adversarial]

    def train_discriminator(self, batch: Examples, loop: Stepper) -> None:
        with torch.no_grad():
            states = self.features(batch.texts)
        domains = self.job.runtime.tensor(batch.domains[0])
        loss = F.nll_loss(self.domain_posterior(states), domains, reduction="sum")
        loop.update(loss, "domain classifier")

    def train_adversary(self, batch: Examples, loop: Stepper) -> None:
        domains = self.job.runtime.tensor(batch.domains[0])
        posterior = self.domain_posterior(self.features(batch.texts))
        loop.update(recognition_cost(posterior, domains), "adversary")

    def domain_posterior(self, states: States) -> Tensor:
        """Returns the domains' log-probabilities, from the mean of each text's states."""
        equal = states.values.new_zeros(len(states.values), dtype=self.job.runtime.dtype)
        return self.domain_classifier(states.pooled(equal)).log_softmax(-1)

    def log_shares(self, states: States) -> Tensor | float:
        if self.method.mixture == "uniform":
            return super().log_shares(states)
        return self.domain_posterior(states).T[..., None]


def recognition_cost(log_posterior: Tensor, domains: Tensor) -> Tensor:
    """Returns Σ −log(1 − p(true domain)), computed from the other domains to stay finite."""
    return -log_posterior.scatter(1, domains[:, None], -torch.inf).logsumexp(dim=1).sum()


def init_uniform(*modules: nn.Module) -> None:
    for parameter in (p for module in modules for p in module.parameters()):
        nn.init.uniform_(parameter, -_FIRST_WEIGHT_BOUND, _FIRST_WEIGHT_BOUND)
