"""Tiny jobs in float64."""

from dataclasses import replace

import numpy as np
import torch

from dgsweep_trainers.catalog import ARCHITECTURES
from dgsweep_trainers.devices.runtime import Runtime, default_device
from dgsweep_trainers.examples import Examples, Texts
from dgsweep_trainers.job import Job, Member, ParentStage, Request
from dgsweep_trainers.settings import TrainSettings
from dgsweep_trainers.training.stack import train_stack

WORDS = 60
VECTORS = np.random.default_rng(0).normal(0, 0.5, (WORDS, 6)) * (np.arange(WORDS) > 0)[:, None]
SHAPES = {
    "cnn": {"filters": 3, "dropout": 0.0},
    "lstm": {"hidden": 4},
    "alstm": {"hidden": 4, "attention": 3},
    "te": {"heads": 2, "feed_forward": 5, "dropout": 0.0},
}
# Each domain has words of its own, and shares some with the next. Nothing trains on the target's.
WORD_RANGES = {"a": (5, 25), "b": (15, 35), "c": (28, 48), "target": (5, WORDS)}


def examples(domains, count, classes=2, salt=0):
    rows, labels = [], []
    for domain in domains:
        rng = np.random.default_rng([salt, *domain.encode()])
        for index in range(count):
            words = rng.integers(*WORD_RANGES[domain], size=rng.integers(0, 8)).tolist()
            cue = 1 + (index % classes if rng.random() < 0.8 else rng.integers(classes))
            rows.append(rng.permutation([*words, cue]))
            labels.append(index % classes)
    lengths = np.array([len(row) for row in rows])
    texts = Texts(np.concatenate(rows).astype(np.int32), np.cumsum(lengths) - lengths, lengths)
    return Examples(texts, np.array(labels), np.repeat(np.arange(len(domains)), count))


TARGET = examples(["target"], 12)


def toy_job(architecture, members, domains="a", classes=2, shape=None, **train):
    defaults = {"epochs": 3, "batch_size": 8, "lr": 0.02, "precision": "float64"}
    settings = TrainSettings(**defaults | train)
    return Job(
        architecture=ARCHITECTURES[architecture](**SHAPES.get(architecture, {}) | (shape or {})),
        settings=settings,
        runtime=Runtime.choose(default_device(), settings.precision),
        members=tuple(m if isinstance(m, Member) else Member(m, seed=0) for m in members),
        classes=classes,
        domains=tuple(domains),
        train=examples(domains, 22, classes),
        validation=examples(domains, 9, classes, salt=1),
        vectors=VECTORS,
    )


def build(job):
    return job.members[0].method.build(job)


def train(job, **request):
    return train_stack(
        job, [Request(scored=TARGET.texts, weights=True, **request)] * len(job.members)
    )


def train_chain(architecture, method, order="abc", seed=0, **options):
    """The job and the outcome of each stage."""
    stages, parent = [], None
    for position, domain in enumerate(order, start=1):
        member = Member(method.at_stage(position), seed, parent)
        job = toy_job(architecture, [member], domain, **options)
        [outcome] = train(job)
        parent = ParentStage(outcome.weights, job.train, position)
        stages.append((job, outcome))
    return stages


def after(stage, method, seed=0):
    """A member that continues from a first stage."""
    job, outcome = stage
    return Member(method, seed, ParentStage(outcome.weights, job.train, 1))


def on_device(job, device):
    return replace(job, runtime=replace(job.runtime, device=torch.device(device)))


def same_weights(first, second):
    shared = [name for name in first if not name.startswith("fisher/")]
    return all(torch.equal(first[name], second[name]) for name in shared)
