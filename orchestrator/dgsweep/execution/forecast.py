"""How long the stages that are left will take, once that can be told."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from dgsweep.planning.stacks import Stack
from dgsweep.planning.stages import Recipe, Stage

# In work that takes this long, imports and first calls no longer distort the pace.
_RELIABLE_SECONDS = 20
# With more epochs than this many times its patience, early stopping makes a stage's length unknown.
_EPOCHS_PER_PATIENCE = 4


class _Kind(NamedTuple):
    """Stages whose time is roughly proportional to their cost."""

    network: str
    # Whether they run the usual loop over their domains' rows, as most kinds do.
    is_usual: bool
    # Whether they wait for a language model, of which their cost says nothing.
    is_prompted: bool


@dataclass
class _Tally:
    costs_left: Counter[float] = field(default_factory=Counter)
    highest_cost: float = 0
    at_once: int | None = None
    # A worker's first stack also warms it up, so a short one is left out of the sums below.
    warm_ups: int = 0
    cost: float = 0
    seconds: float = 0


@dataclass
class _UnderWay:
    """A running stack's first and last reports: the share of its steps done, and the seconds."""

    stack: Stack
    first: tuple[float, float]
    last: tuple[float, float]


class Forecast:
    def __init__(self) -> None:
        self._tallies: dict[_Kind, _Tally] = {}
        self._under_way: dict[str, _UnderWay] = {}

    def expect(self, stages: Iterable[Stage]) -> None:
        for tally in self._tallies.values():
            tally.costs_left.clear()
        for stage in stages:
            tally = self._tallies.setdefault(_kind(stage.recipe), _Tally())
            tally.costs_left[stage.cost] += 1
            tally.highest_cost = max(tally.highest_cost, stage.cost)

    def drop(self, stages: Iterable[Stage]) -> None:
        for stage in stages:
            self._tallies[_kind(stage.recipe)].costs_left[stage.cost] -= 1

    def begin(self, stack: Stack, at_once: int) -> None:
        self._tallies[_kind(stack.stages[0].recipe)].at_once = at_once

    def advance(self, stack: Stack, fraction: float, seconds: float) -> None:
        now, known = (fraction, seconds), self._under_way.get(stack.keys[0])
        # A stack that is halved starts again.
        first = known.first if known and fraction >= known.last[0] else now
        self._under_way[stack.keys[0]] = _UnderWay(stack, first, now)

    def end(self, stack: Stack, seconds: float | None) -> None:
        """Notes that a stack has ended. `seconds` is its time, or None unless all of it trained."""
        self._under_way.pop(stack.keys[0], None)
        tally = self._tallies[_kind(stack.stages[0].recipe)]
        if seconds is None:
            return
        if seconds < _RELIABLE_SECONDS and tally.warm_ups < (tally.at_once or 1):
            tally.warm_ups += 1
        else:
            tally.cost, tally.seconds = tally.cost + _cost(stack), tally.seconds + seconds

    def seconds_left(self, slots: int) -> float | None:
        paces = {kind: pace for kind in self._tallies if (pace := self._pace(kind)) is not None}
        begun: dict[_Kind, float] = dict.fromkeys(self._tallies, 0)
        for each in self._under_way.values():
            begun[_kind(each.stack.stages[0].recipe)] += each.last[0] * _cost(each.stack)
        stages = sum(tally.costs_left.total() for tally in self._tallies.values())
        seconds = 0.0
        for kind, tally in self._tallies.items():
            if not tally.costs_left.total():
                continue
            if (pace := paces.get(kind, self._borrowed_pace(kind, paces))) is None:
                return None
            left = sum(cost * count for cost, count in tally.costs_left.items()) - begun[kind]
            seconds += pace * left / min(tally.at_once or slots, stages)
        return seconds

    def _pace(self, kind: _Kind) -> float | None:
        """Returns the seconds per unit of cost, from finished stacks or else from running ones."""
        cost, seconds = self._tallies[kind].cost, self._tallies[kind].seconds
        if cost:
            return seconds / cost
        for each in self._under_way.values():
            stage, span = each.stack.stages[0], each.last[1] - each.first[1]
            if (
                _kind(stage.recipe) == kind
                and span >= _RELIABLE_SECONDS
                and _has_known_length(stage)
            ):
                cost += (each.last[0] - each.first[0]) * _cost(each.stack)
                seconds += span
        return seconds / cost if cost else None

    def _borrowed_pace(self, kind: _Kind, paces: dict[_Kind, float]) -> float | None:
        """Returns a costlier kind's pace for one not yet timed, so any error is a small share."""
        tally = self._tallies[kind]
        lenders = (
            pace
            for other, pace in paces.items()
            if other.is_usual and self._tallies[other].highest_cost >= tally.highest_cost
        )
        return None if kind.is_prompted else min(lenders, default=None)


@lru_cache(maxsize=4096)
def _kind(recipe: Recipe) -> _Kind:
    method = recipe.method
    # A method with a network of its own may do other work in each of its phases.
    network = f"{recipe.architecture.name} {recipe.model}"
    if method.network:
        network = f"{method.name} {method.implementation} {recipe.answers}"
    return _Kind(network, not method.network, bool(recipe.answers))


def _cost(stack: Stack) -> float:
    return sum(stage.cost for stage in stack.stages)


def _has_known_length(stage: Stage) -> bool:
    train = stage.recipe.train
    return not train.patience or train.epochs <= _EPOCHS_PER_PATIENCE * train.patience
