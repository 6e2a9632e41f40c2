"""A plug-in whose architecture and methods hold every kind of state."""

import copy

import torch
from torch import nn

from dgsweep_trainers.plugin import ArchitectureSettings, Learner, MethodSettings, WordNetwork
from dgsweep_trainers.sequential.settings import Init


class Normed(WordNetwork):
    """Running statistics, a tied layer, a frozen one, and one that gets no gradient."""

    def __init__(self, job):
        super().__init__(job)
        self.width = 5
        self.fixed = nn.Linear(self.vector_size, 5).requires_grad_(False)
        self.first, self.second, self.unused = (nn.Linear(5, 5) for _ in range(3))
        self.second.weight = self.first.weight
        self.norm = nn.BatchNorm1d(5)
        self.register_buffer("limits", torch.tensor([0.1, 0.7, 1.3, 3.1, torch.inf]))

    def encode(self, vectors, is_real):
        means = (vectors * is_real[..., None]).sum(dim=1) / is_real.sum(dim=1, keepdim=True)
        return self.second(self.norm(self.first(self.fixed(means))).minimum(self.limits))


class Layered(Learner):
    """A head and two layers of its own, and from the second stage one more."""

    def __init__(self, job):
        super().__init__(job)
        width = self.backbone.width
        self.head = nn.Sequential(nn.BatchNorm1d(width), nn.Linear(width, job.classes))
        self.adapter = nn.Linear(width, width)
        self.later = nn.Linear(width, width) if job.members[0].parent else nn.Identity()
        # It is drawn after `later`, so every stage but the first would draw another.
        self.random = nn.Linear(width, width).requires_grad_(False)

    def forward(self, inputs):
        features = self.adapter(self.random(self.backbone(inputs)[0]))
        return self.head(self.later(features))[None]


class Counting(Learner):
    """Buffers that it writes to, rebinds, lets grow, fills late and registers late."""

    def __init__(self, job):
        super().__init__(job)
        self.register_buffer("steps", torch.tensor(0))
        self.register_buffer("is_odd", torch.tensor(False))
        self.register_buffer("mean", torch.zeros(job.classes))
        self.register_buffer("history", torch.zeros(0))
        self.register_buffer("rounded", None)

    def step(self, batch, loop):
        logits = self(self.backbone.prepare(batch.texts))
        loop.update(self.cross_entropy(logits, batch))
        self.steps += 1
        self.is_odd = ~self.is_odd
        self.mean = self.mean.lerp(logits.detach().mean(dim=(0, 1)), 0.3)
        self.history = torch.cat([self.history, self.mean[1:]])
        if loop.epoch == 1:
            self.rounded = self.mean.bfloat16()
        if loop.epoch == 2:
            self.register_buffer("late", self.mean.clone())

    def forward(self, inputs):
        shift = self.mean * (1 + self.is_odd + self.history.sum().sin() + self.steps % 3)
        return super().forward(inputs) - shift / 10


class Thawing(Learner):
    """Unfreezes its word vectors in the second epoch, and freezes its head in the third."""

    def __init__(self, job):
        super().__init__(job)
        self.backbone.word_vectors().requires_grad_(False)

    def step(self, batch, loop):
        if (loop.epoch, loop.step_in_epoch) == (1, 1):
            self.backbone.word_vectors().requires_grad_(True)
        if (loop.epoch, loop.step_in_epoch) == (2, 1):
            self.head.requires_grad_(False)
        super().step(batch, loop)


class Taught(Learner):
    """An anchor and a teacher made of the inherited weights, and a frozen copy that it moves."""

    def __init__(self, job):
        super().__init__(job)
        self.register_buffer("anchor", self.head.weight.detach().clone())
        self.teacher = copy.deepcopy(self.head).requires_grad_(False)
        self.slow = copy.deepcopy(self.head).requires_grad_(False)

    def step(self, batch, loop):
        super().step(batch, loop)
        if loop.epoch:
            for slow, fast in zip(self.slow.parameters(), self.head.parameters(), strict=True):
                slow.data.lerp_(fast.data, 0.5)

    def forward(self, inputs):
        features = self.backbone(inputs)
        return self.head(features) + self.slow(features) / 2


class NormedSettings(ArchitectureSettings):
    name = "normed"
    implementation = Normed


class _Sequential(MethodSettings):
    course = "sequential"


class LayeredSettings(_Sequential):
    name = "layered"
    implementation = Layered


class CountingSettings(_Sequential):
    name = "counting"
    implementation = Counting


class ThawingSettings(_Sequential):
    name = "thawing"
    implementation = Thawing


class TaughtSettings(_Sequential):
    name = "taught"
    implementation = Taught


class AfterInit(_Sequential):
    """Its first stage is another method's."""

    name = "after-init"
    implementation = Layered

    def at_stage(self, position):
        return Init() if position == 1 else self
