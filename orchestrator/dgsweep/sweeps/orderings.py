"""The orders in which sequential methods meet the sources."""

import itertools
import math
import random
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import Field

from dgsweep.errors import SettingError, choose
from dgsweep.store.manifest import RANKED, Ordering
from dgsweep.sweeps.checking import as_list, checked
from dgsweep_trainers.settings import Settings


class _Sample(Settings):
    sample: int = Field(ge=1)


@dataclass(frozen=True)
class Orderings:
    every: bool = False
    sample: int = 0
    listed: tuple[Ordering, ...] = ()
    ranked: tuple[str, ...] = ()

    def count(self, sources: Ordering) -> int:
        """Returns an upper bound on the orderings of these sources, without listing them."""
        possible = math.factorial(len(sources))
        generated = possible if self.every else min(self.sample, possible)
        return generated + len(self._listed_for(sources)) + len(self.ranked)

    def fixed(self, sources: Ordering) -> list[Ordering]:
        if self.every or self.sample >= math.factorial(len(sources)):
            found = dict.fromkeys(itertools.permutations(sources))
        else:
            # Drawn one by one, so that a larger sample extends a smaller one.
            found, draws = {}, random.Random(repr(sources))
            while len(found) < self.sample:
                found[tuple(sorted(sources, key=lambda _: draws.random()))] = None
        return list(found | dict.fromkeys(self._listed_for(sources)))

    def only_domains(self, domains: Ordering) -> Ordering | None:
        """Returns the domains that every ordering has, if all are listed and have the same ones."""
        used = {frozenset(ordering) for ordering in self.listed}
        if self.every or self.sample or self.ranked or len(used) != 1:
            return None
        return tuple(name for name in domains if name in self.listed[0])

    def _listed_for(self, sources: Ordering) -> list[Ordering]:
        return [ordering for ordering in self.listed if set(ordering) == set(sources)]


def read_orderings(value: Any, domains: Sequence[str]) -> Orderings:
    rules, listed, sample = [], [], 0
    for index, item in enumerate(as_list(value, ("orderings",))):
        place = ("orderings", index) if isinstance(value, list) else ("orderings",)
        if isinstance(item, dict):
            sample = checked(_Sample, item, place).sample
        elif isinstance(item, list):
            names = enumerate(as_list(item, place))
            ordering = tuple(choose("domain", name, domains, (*place, at)) for at, name in names)
            if len(set(ordering)) < len(ordering):
                raise SettingError(place, "an ordering names each domain once")
            listed.append(ordering)
        elif item in domains:
            raise SettingError(place, f"each ordering is a list of its own: [[{item}, ...]]")
        else:
            rules.append(choose("ordering", item, ("all", *RANKED), place))
    ranked = tuple(rule for rule in RANKED if rule in rules)
    return Orderings("all" in rules, sample, tuple(listed), ranked)
