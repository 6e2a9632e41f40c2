"""The ETA is either about right or not shown."""

import io

import pytest
from rich.console import Console

from dgsweep.execution.progress import Progress
from dgsweep.planning.stacks import Stack
from tests.helpers import planned


def started(folder, **sweep):
    stacks = [Stack((stage,)) for stage in planned(folder, seeds=11, **sweep).stages.values()]
    progress = Progress(Console(file=io.StringIO()))
    progress.expect(stacks)
    return progress, stacks


def finish(progress, stack, seconds):
    progress.finish(stack, stack.keys, {}, seconds)


def test_a_workers_start_up_is_not_taken_for_the_pace(tmp_path):
    progress, stacks = started(tmp_path, methods=["erm"])
    finish(progress, stacks[0], 10)
    assert progress._eta() == "ETA unknown"
    finish(progress, stacks[1], 1)
    assert progress._eta() == "ETA 0:00:09"


def test_a_cheap_method_says_nothing_of_a_costly_one(tmp_path):
    progress, stacks = started(tmp_path, methods=["tfidf", "erm"], targets="all", orderings="all")
    quick = [stack for stack in stacks if stack.stages[0].recipe.method.name == "tfidf"]
    for stack in quick[:2]:
        finish(progress, stack, 0.1)
    assert progress._eta() == "ETA unknown"
    finish(progress, next(stack for stack in stacks if stack not in quick), 60)
    assert progress._eta() == "ETA 0:43:00"


@pytest.mark.parametrize("resumed_at", [0, 0.5])
def test_a_long_stage_is_timed_by_its_steps_and_not_its_set_up(tmp_path, resumed_at):
    progress, stacks = started(tmp_path, methods=["erm"])
    progress.skip([stack.stages[0] for stack in stacks[1:]])
    progress.advance(stacks[0], resumed_at + 1 / 1000, 100)
    assert progress._eta() == "ETA unknown"
    progress.advance(stacks[0], resumed_at + 40 / 1000, 139)
    assert progress._eta() == ("ETA 0:07:40" if resumed_at else "ETA 0:16:00")


def test_a_stage_that_may_stop_long_before_its_last_epoch_is_timed_once_it_has(tmp_path):
    progress, stacks = started(tmp_path, methods=["erm"], train={"epochs": 1000, "patience": 3})
    for step in (1, 2):
        progress.advance(stacks[0], step / 1000, 30 * step)
    assert progress._eta() == "ETA unknown"
    finish(progress, stacks[0], 180)
    assert progress._eta() == "ETA 0:30:00"


def test_stacks_that_run_few_at_a_time_take_longer(tmp_path):
    progress, stacks = started(tmp_path, methods=["erm"])
    progress.slots = 64
    progress.begin(stacks[0], at_once=2)
    finish(progress, stacks[0], 60)
    assert progress._eta() == "ETA 0:05:00"
