"""The settings that one method tries on one architecture: a grid, or a seeded random search."""

import itertools
import json
import math
import random
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from dgsweep.errors import SettingError
from dgsweep.store.manifest import TrialSettings
from dgsweep.sweeps.checking import checked
from dgsweep.sweeps.document import Place
from dgsweep.sweeps.entries import Entry
from dgsweep.sweeps.own_defaults import train_defaults
from dgsweep.sweeps.precedence import follows_train
from dgsweep.sweeps.sweep import Sweep
from dgsweep.wording import counted
from dgsweep_trainers.architectures.settings import Encoder
from dgsweep_trainers.settings import ArchitectureSettings, MethodSettings, Range, TrainSettings

# A setting's part ("architecture", "method" or "train") and name.
Axis = tuple[str, str]
# Random search draws the rate from a decade around the architecture's own.
_LR_SPREAD = math.sqrt(10)


@dataclass(frozen=True, eq=False)
class Candidate:
    architecture: ArchitectureSettings
    method: MethodSettings
    train: TrainSettings
    settings: TrialSettings
    has_rivals: bool


@dataclass(frozen=True)
class Pairing:
    sweep: Sweep
    architecture: Entry[ArchitectureSettings]
    method: Entry[MethodSettings]

    @cached_property
    def count(self) -> int:
        """An upper bound on the number of candidates, found without listing them."""
        if self.sweep.search.tries:
            return self.sweep.search.tries
        return math.prod(len(values) for values in self._grid().values())

    @property
    def reads_word_vectors(self) -> bool:
        kind = self.architecture.kind
        return kind.reads == "vectors" and not issubclass(kind, Encoder)

    def candidates(self) -> list[Candidate]:
        if tries := self.sweep.search.tries:
            return self._distinct_draws(tries)
        grid = self._grid()
        points = (dict(zip(grid, p, strict=True)) for p in itertools.product(*grid.values()))
        return list({c.settings: c for c in map(self._candidate, points)}.values())

    def _distinct_draws(self, tries: int) -> list[Candidate]:
        found: dict[str, Candidate] = {}
        repeats = 0
        for attempt in itertools.count():
            candidate = self._candidate(self._draw(attempt))
            repeats = repeats + 1 if candidate.settings in found else 0
            found[candidate.settings] = candidate
            if len(found) == tries or repeats > 200:
                break
        if len(found) < tries and self.method.kind.takes_steps:
            raise SettingError(
                ("search",),
                f"{self.method.label} has {counted(len(found), 'distinct setting')} to try, and"
                f" every method must get {tries}; give train.lr a range: {{low: A, high: B}}",
            )
        return list(found.values())

    def train_defaults(self) -> dict[str, Any]:
        defaults = {**self.architecture.kind.train_defaults, **self.method.kind.train_defaults}
        if traits := self.sweep.traits:
            defaults |= train_defaults(traits, self.architecture.kind, self.method.kind)
        if defaults.get("monitor") == "accuracy":
            defaults["monitor"] = self.sweep.metric.name
        return defaults

    def train_holder(self, name: str) -> Place | None:
        """The place of the `train` from which this pair takes a setting, if it takes it."""
        if name in self.method.train:
            return (*self.method.place, "train")
        if not follows_train(self.method.kind, name):
            return None
        if name in self.architecture.train:
            return (*self.architecture.place, "train")
        return ("train",) if name in self.sweep.train else None

    def _given(self) -> dict[Axis, tuple[Any, ...] | Range]:
        train = self.sweep.train | self.architecture.train | self.method.train
        parts = {
            "architecture": self.architecture.settings,
            "method": self.method.settings,
            "train": {name: values for name, values in train.items() if self.train_holder(name)},
        }
        return {(part, key): v for part, space in parts.items() for key, v in space.items()}

    def _grid(self) -> dict[Axis, tuple[Any, ...]]:
        grid = {}
        for axis, values in self._given().items():
            if isinstance(values, Range):
                message = f"the range of {axis[1]} needs random search: `search: {{tries: N}}`"
                raise SettingError(("search",), message)
            grid[axis] = values
        return grid

    def _draw(self, attempt: int) -> dict[Axis, Any]:
        """Draws the settings of one try. The first try keeps the defaults of all that was not
        given.

        Within a try, every method draws the same training settings.
        """
        space: dict[Axis, tuple[Any, ...] | Range] = {}
        if attempt:
            space = {("method", key): v for key, v in self.method.kind.search_space.items()}
        if attempt and self.method.kind.takes_steps:
            lr = TrainSettings(**self.train_defaults()).lr
            space["train", "lr"] = Range(lr / _LR_SPREAD, lr * _LR_SPREAD)
            space["train", "weight_decay"] = Range(1e-6, 1e-1)
        return {
            axis: _at(values, random.Random(repr((axis, attempt))).random())
            for axis, values in (space | self._given()).items()
        }

    def _candidate(self, point: dict[Axis, Any]) -> Candidate:
        def part(name: str) -> dict[str, Any]:
            return {key: value for (owner, key), value in point.items() if owner == name}

        method = checked(self.method.kind, part("method"), self.method.place)
        try:
            method.check()
        except ValueError as error:
            raise SettingError(self.method.place, str(error)) from error
        shown = method.model_dump() | {
            f"{owner}.{key}": value for (owner, key), value in point.items() if owner != "method"
        }
        return Candidate(
            checked(self.architecture.kind, part("architecture"), self.architecture.place),
            method,
            checked(TrainSettings, self.train_defaults() | part("train"), ("train",)),
            TrialSettings(json.dumps(shown, sort_keys=True)),
            self.count > 1,
        )


def _at(values: tuple[Any, ...] | Range, quantile: float) -> Any:
    if not isinstance(values, Range):
        return values[int(quantile * len(values))]
    low, high = values.low, values.high
    if values.scale == "integer":
        return int(low + quantile * (high - low + 1))
    value = (
        low * (high / low) ** quantile if values.scale == "log" else low + quantile * (high - low)
    )
    return min(max(float(f"{value:.3g}"), low), high)
