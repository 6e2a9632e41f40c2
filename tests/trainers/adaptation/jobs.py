"""Tiny jobs for the adaptation baselines, in float64."""

from dataclasses import replace

import numpy as np
import torch

from dgsweep_trainers.catalog import METHODS
from dgsweep_trainers.examples import Texts
from dgsweep_trainers.job import Member, ParentStage
from dgsweep_trainers.training.loop import Loop
from tests.trainers.toys import WORDS, build, examples, toy_job, train

SMALL = {
    "pblm": {"embedding": 6, "hidden": 5, "filters": 4, "pivots": 8, "min_texts": 2},
    "dsr": {"hidden": 4, "attention": 5},
    "blse": {"min_texts": 2},
    "das": {"filters": 6, "steps": 3},
    "acan": {"filters": 6, "steps": 3},
}


def small(name, **settings):
    return METHODS[name](**SMALL[name] | settings)


def job_of(method, position=1, parent=None, classes=2, data=None, target=None, **train):
    """One stage's job, with only the text that the stage is entitled to."""
    stage = method.at_stage(position)
    domains = "abc" if method.course == "pooled" else "a"
    train = method.train_defaults | {"epochs": 2, "batch_size": 8, "lr": 0.02} | train
    target = target or examples(["b"], 20, classes, salt=2).texts
    return replace(
        toy_job("cnn", [Member(stage, 0, parent)], domains, classes, **train),
        architecture=method.network(),
        vocabulary=WORDS,
        unlabelled=target if stage.access != "none" else None,
        source_text=examples("a", 10, classes, salt=3).texts if stage.reads_source_text else None,
        **data or {},
    )


def jobs_of(method, **options):
    """The job of each stage. All but the last have been trained, to give the next its parent."""
    jobs = [job_of(method, **options)]
    for position in range(2, method.phases() + 1):
        [outcome] = train(jobs[-1])
        parent = ParentStage(outcome.weights, jobs[-1].train, position - 1)
        jobs.append(job_of(method, position, parent, **options))
    return jobs


def started(job):
    loop = Loop(build(job))
    return loop.learner, loop


def first_batch(job):
    return job.train[np.arange(job.settings.batch_size)[None]]


def texts_of(*rows):
    lengths = np.array([len(row) for row in rows])
    return Texts(np.concatenate(rows).astype(np.int32), np.cumsum(lengths) - lengths, lengths)


def moved_by(learner, action):
    """The parts of the learner whose parameters the action changes."""
    before = {name: value.detach().clone() for name, value in learner.named_parameters()}
    action()
    changed = [name for name, now in learner.named_parameters() if not now.equal(before[name])]
    return {name.split(".")[0] for name in changed}


class Recorder:
    """Stands in for the loop: it notes each update, and takes none."""

    def __init__(self, epoch=0, step_in_epoch=0):
        self.epoch, self.step_in_epoch, self.updates = epoch, step_in_epoch, []

    def update(self, loss, group="model"):
        self.updates.append((group, loss.sum()))

    def stream(self, purpose):
        return np.random.default_rng(0)


def assert_same_function(ours, theirs, inputs):
    """Equal values, and equal gradients."""
    torch.testing.assert_close(ours, theirs)
    probe = torch.randn_like(ours)
    gradients = [torch.autograd.grad(value, inputs, probe) for value in (ours, theirs)]
    torch.testing.assert_close(*([part.to_dense() for part in each] for each in gradients))
