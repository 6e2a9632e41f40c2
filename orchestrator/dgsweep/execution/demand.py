"""What a stack asks of the machines, and how many can run at once."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple

from dgsweep.errors import SettingError
from dgsweep.execution.footprint import (
    SLOT_BYTES,
    WORKER_BYTES,
    Footprint,
    gigabytes,
    memory_advice,
)
from dgsweep.execution.threads import within_limit
from dgsweep.planning.plan import Plan
from dgsweep.planning.stacks import Stack
from dgsweep.planning.stages import Recipe, Stage
from dgsweep.sweeps.sweep import Resources

_WORD_LEVEL_GPU_SHARE = 0.25


@dataclass(frozen=True)
class Machine:
    cpus: float
    gpus: float
    # Infinite for one that an autoscaler may add, and whose size is not yet known.
    memory: float


@dataclass(frozen=True)
class Demand:
    """What each of a stack's Train workers reserves. They all share one machine."""

    cpus: int
    gpus: float
    # It is 0 where the machines do not say how much they have.
    memory: int = 0
    workers: int = 1
    threads: int = 1

    def fits(self, machine: Machine) -> int:
        pairs = zip(vars(machine).values(), (self.cpus, self.gpus, self.memory), strict=True)
        return math.floor(min(has / (needs * self.workers) for has, needs in pairs if needs))


class _Shape(NamedTuple):
    """All that a demand depends on. A later round's recipes are new, but their shapes are not."""

    # The demand's cores, GPUs and workers, before its memory is known.
    bare: Demand
    in_main_memory: Footprint
    is_large: bool
    advice: str


class Capacity:
    """Sizes stacks to the machines. Raises at once if none could run one of the plan's stacks."""

    def __init__(
        self,
        machines: Sequence[Machine],
        resources: Resources,
        plan: Plan | Sequence[Stage],
        one_at_a_time: bool,
    ) -> None:
        if one_at_a_time:
            resources = resources.model_copy(update={"workers": 1, "slots": 1})
        self._resources, self._one_at_a_time = resources, one_at_a_time
        self.checkpoint_seconds = resources.checkpoint_seconds
        has_gpu = any(machine.gpus for machine in machines)
        self.device = "cuda" if (has_gpu if resources.gpus is None else resources.gpus) else "cpu"
        stages = plan.stages.values() if isinstance(plan, Plan) else plan
        self._most_domains = max(len(stage.domains) for stage in stages)
        first_stages = sum(1 for stage in stages if stage.recipe.is_large and not stage.parent)
        self._encoders_at_once = 1 if one_at_a_time else first_stages
        self._shape = cache(self._shape_of)
        shapes = dict.fromkeys(self._shape(stage.recipe) for stage in stages)
        self._demands = {shape: shape.bare for shape in shapes}
        self.resize(machines)
        if self.lacking:
            raise SettingError(("resources",), self.lacking)

    def resize(self, machines: Sequence[Machine]) -> None:
        """Takes a new list of machines. A demand stays as it was while some machine can meet it.

        Cores and GPUs that have left may come back, and `lacking` says which are awaited.
        """
        self.lacking = ""
        for shape, demand in self._demands.items():
            able = [machine for machine in machines if shape.bare.fits(machine)]
            if not able:
                self.lacking = _shortage(shape.bare, machines)
            elif not demand.memory or not any(
                machine.memory < math.inf and demand.fits(machine) for machine in able
            ):
                self._demands[shape] = self._demand(shape, able)
        self._room = {
            demand: max(1, sum(demand.fits(machine) for machine in machines))
            for demand in set(self._demands.values())
        }
        self.slots = self._resources.slots or max(self._room.values())

    def demand(self, stack: Stack) -> Demand:
        return self._demands[self._shape(stack.stages[0].recipe)]

    def at_once(self, stack: Stack) -> int:
        """Counts how many stacks like this one can run together."""
        return min(self.slots, self._room[self.demand(stack)])

    def admits(self, stack: Stack, running: Collection[Stack]) -> bool:
        """Whether the stack fits beside the running ones, or within the slots that the user set."""
        if self._resources.slots:
            return len(running) < self._resources.slots
        shares = (1 / self._room[self.demand(each)] for each in (stack, *running))
        return not running or math.fsum(shares) <= 1 + 1e-9

    def _shape_of(self, recipe: Recipe) -> _Shape:
        asked, is_large = self._resources, recipe.is_large
        gpus = asked.gpus or (1 if is_large or self._one_at_a_time else _WORD_LEVEL_GPU_SHARE)
        if self.device == "cpu" or not (is_large or recipe.method.takes_steps):
            gpus = 0
        workers = asked.workers if recipe.model else 1
        if workers > 1 and 0 < gpus < 1:
            raise SettingError(
                ("resources", "gpus"), "with several workers, each needs a whole GPU"
            )
        footprint = Footprint.of(recipe, self._most_domains, workers, self.device)
        return _Shape(
            Demand(asked.cpus or 1, gpus, workers=workers),
            footprint.beside_a_gpu() if gpus else footprint,
            is_large,
            memory_advice(recipe),
        )

    def _demand(self, shape: _Shape, able: Sequence[Machine]) -> Demand:
        demand = replace(shape.bare, memory=_memory(shape, able))
        if shape.is_large and not demand.gpus and not self._resources.cpus:
            # A few large stages would leave cores idle, so each takes its share of them.
            room = {machine: demand.fits(machine) for machine in able if demand.fits(machine)}
            at_once = math.ceil(self._encoders_at_once / len(room))
            shares = (m.cpus // (min(fits, at_once) * demand.workers) for m, fits in room.items())
            demand = replace(demand, cpus=within_limit(int(min(shares))))
        return replace(demand, threads=within_limit(demand.cpus))


def _memory(shape: _Shape, able: Sequence[Machine]) -> int:
    """Returns what a worker can use, or else the most that it can get, where it recomputes more."""
    footprint, workers = shape.in_main_memory, shape.bare.workers
    largest = max(machine.memory for machine in able)
    if largest in (0, math.inf):
        return 0
    if shape.is_large and (least := workers * (WORKER_BYTES + footprint.least)) > largest:
        raise SettingError(
            ("resources",),
            f"a stage needs at least {gigabytes(least)} of memory, and the most that a machine"
            f" has for it is {gigabytes(largest)}; {shape.advice}",
        )
    return int(min(SLOT_BYTES + footprint.most, largest // workers))


def _shortage(demand: Demand, machines: Sequence[Machine]) -> str:
    sizes = sorted({f"{m.cpus:g} CPUs and {m.gpus:g} GPUs" for m in machines})
    return (
        f"a stack needs {demand.workers * demand.cpus} CPUs and {demand.workers * demand.gpus:g}"
        f" GPUs on one machine, and the machines have {'; '.join(sizes)}"
    )
