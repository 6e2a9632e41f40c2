"""Groups the stages that remain into stacks, the unit of scheduling."""

import itertools
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from dgsweep.planning.plan import Plan
from dgsweep.planning.stages import Stage
from dgsweep_trainers.settings import MethodSettings

# A longer stage gains nothing from a stack, and needs the checkpoints that only a lone stage has.
_MOST_ROWS_IN_A_CPU_STACK = 5000


@dataclass(frozen=True, eq=False)
class Stack:
    stages: tuple[Stage, ...]
    # Members whose weights a later stage needs.
    keep_weights: frozenset[str] = frozenset()
    # Whether any member has a record, and trains again for its weights or its stack-mates.
    retrains: bool = False
    # By member, the methods of its children that are still to train.
    child_methods: Mapping[str, tuple[MethodSettings, ...]] = field(default_factory=dict)

    @property
    def keys(self) -> list[str]:
        return [stage.key for stage in self.stages]

    def split(self, count: int) -> list["Stack"]:
        """Splits it into this many stacks of nearly equal size."""
        ends = [len(self.stages) * part // count for part in range(count + 1)]
        return [replace(self, stages=self.stages[a:b]) for a, b in itertools.pairwise(ends)]


def stages_to_train(
    plan: Plan,
    finished: Mapping[str, Mapping[str, Any]],
    with_weights: Collection[str],
    given_up: Collection[str] = (),
) -> set[str]:
    """Returns the keys of the stages that must be trained.

    Those are the stages without a record, their ancestors whose weights are gone, and the other
    members of their stacks.
    """
    hopeless = set(given_up)
    for key, stage in plan.stages.items():
        if stage.parent and stage.parent.key in hopeless:
            hopeless.add(key)
    missing = plan.stages.keys() - finished.keys() - hopeless
    # Rounding depends on a stack's members, so only rerunning it whole repeats its numbers.
    mates: dict[str, set[str]] = {}
    for key, metadata in finished.items():
        for mate in metadata["stack"]:
            mates.setdefault(mate, set()).add(key)
    needed, waiting = set(), set(missing)
    while waiting:
        needed.add(key := waiting.pop())
        parent = plan.stages[key].parent
        lacking = {parent.key} if parent and parent.key not in with_weights else set()
        waiting |= (lacking | mates.get(key, set())) - needed
    return needed


def form_stacks(
    plan: Plan, needed: Collection[str], recorded: Collection[str], device: str
) -> list[Stack]:
    """Groups the needed stages into stacks.

    The groups are cut from the whole plan, so that they do not depend on how far a run has come.
    """
    child_methods: dict[str, tuple[MethodSettings, ...]] = {}
    for child in map(plan.stages.__getitem__, needed):
        if child.parent:
            child_methods[child.parent.key] = (
                *child_methods.get(child.parent.key, ()),
                child.recipe.method,
            )
    wanted = child_methods.keys() | awaited_parents(plan)
    stacks = []
    for group in _groups(plan, device):
        stages = tuple(stage for stage in group if stage.key in needed)
        if stages:
            keys = frozenset(stage.key for stage in stages)
            retrains = any(key in recorded for key in keys)
            theirs = {key: child_methods[key] for key in keys if key in child_methods}
            stacks.append(Stack(stages, keys & wanted, retrains, theirs))
    return stacks


def awaited_parents(plan: Plan) -> set[str]:
    """Single-source stages, from which ranked orderings that are not yet decided will start."""
    ranked = (trial for trial in plan.waiting if trial.ordering_rule)
    return {key for trial in ranked for key in trial.stages if not plan.stages[key].parent}


def _groups(plan: Plan, device: str) -> Iterator[list[Stage]]:
    groups: dict[object, list[Stage]] = {}
    for stage in plan.stages.values():
        recipe = stage.recipe
        # On a CPU, little is gained by making the numbers of one seed depend on the others.
        seed = stage.seed if device == "cpu" else None
        code = recipe.method.implementation
        shape = (recipe.architecture, recipe.train, code, stage.domains, stage.depth, seed)
        can_stack = recipe.method.stackable and recipe.train.is_stackable
        # When a stage that waits for results joins the plan depends on where a run was stopped.
        can_stack &= stage.key in plan.certain or device != "cpu"
        rows = sum(plan.train_rows.get(name, 0) for name in stage.domains)
        can_stack &= rows <= _MOST_ROWS_IN_A_CPU_STACK or device != "cpu"
        groups.setdefault(shape if can_stack else stage.key, []).append(stage)
    for group in groups.values():
        # Equal methods go together: a stack pays for the costliest pull among its members.
        group.sort(key=lambda stage: (stage.recipe.key, stage.key))
        limit = group[0].recipe.architecture.stack_limit[device]
        for start in range(0, len(group), limit):
            yield group[start : start + limit]
