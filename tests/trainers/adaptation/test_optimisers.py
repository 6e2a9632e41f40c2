"""The optimisers that only the adaptation baselines default to."""

from functools import partial

import pytest
import torch

from dgsweep_trainers.optimiser import Group, Optimiser
from dgsweep_trainers.settings import TrainSettings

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
