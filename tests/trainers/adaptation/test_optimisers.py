"""The optimisers that only the adaptation baselines default to."""

import json
from functools import partial

import pytest
import torch

from dgsweep_trainers.checkpoint import Checkpoints
from dgsweep_trainers.job import Request
from dgsweep_trainers.optimiser import Group, Optimiser
from dgsweep_trainers.sealing import seal, unseal
from dgsweep_trainers.sequential.settings import Init
from dgsweep_trainers.settings import TrainSettings
from dgsweep_trainers.stack import train_stack
from tests.trainers.toys import TARGET, build, toy_job

TWINS = {
    "rmsprop": partial(torch.optim.RMSprop, alpha=0.9, eps=1e-6),
    "adagrad": partial(torch.optim.Adagrad, initial_accumulator_value=0.1, eps=0),
}


@pytest.mark.parametrize("name", TWINS)
def test_the_fused_steps_are_torch_optims(name):
    draws = torch.randn(5, 7, 9, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    draws[1:3, :2] = 0
    ours, theirs = (torch.nn.Parameter(draws[0].clone()) for _ in range(2))
    optimiser = Optimiser(Group([ours], []), TrainSettings(optimizer=name, weight_decay=0))
    for _ in range(2):
        twin = TWINS[name]([theirs], lr=0.1)
        for gradient in draws[1:]:
            ours.grad.copy_(gradient)
            theirs.grad = gradient
            optimiser.step(0.1, members=1)
            twin.step()
        torch.testing.assert_close(ours, theirs)
        optimiser.restart()


def in_first_layout(checkpoint, job):
    """It had no number, and Adagrad's sums started from zero."""
    saved = unseal(checkpoint)
    place = json.loads(saved["place"].numpy().tobytes())
    del place["layout"]
    saved["place"] = torch.tensor(list(json.dumps(place).encode()), dtype=torch.uint8)
    count = len(list(build(job).parameters()))
    for index in range(count + 1, 2 * count + 1):
        saved[f"state/{index}"] -= 0.1
    return seal(saved)


def test_adagrad_resumes_from_a_checkpoint_in_the_first_layout():
    job, saved = toy_job("cnn", [Init()], epochs=2, optimizer="adagrad"), []

    def scores(checkpoint):
        shelf = Checkpoints(lambda: checkpoint, saved.append, 0)
        [outcome] = train_stack(job, [Request(scored=TARGET.texts)], checkpoints=shelf)
        return outcome.probabilities["final"]

    whole = scores(None)
    torch.testing.assert_close(scores(in_first_layout(saved[0], job)), whole)
