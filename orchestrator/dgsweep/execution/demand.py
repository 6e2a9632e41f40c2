"""What a stack asks of the machines, and how many can run at once."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from dgsweep.errors import SettingError
from dgsweep.sweeps.plan import Plan
from dgsweep.sweeps.stacks import Stack
from dgsweep.sweeps.stages import Recipe
from dgsweep.sweeps.sweep import Resources

_GIB = 2**30
# A Tune actor, a Train controller with its helpers, and a worker that has imported torch.
_SLOT_MEMORY = 1.5 * _GIB
_WORD_LEVEL_GPU_SHARE = 0.25


@dataclass(frozen=True)
class Machine:
    cpus: float
    gpus: float
    memory: float


@dataclass(frozen=True)
class Demand:
    """For each of the stack's Train workers, which share one machine."""

    cpus: int
    gpus: float
    memory: float
    workers: int = 1

    def fits(self, machine: Machine) -> int:
        pairs = (
            (machine.cpus, self.cpus),
            (machine.gpus, self.gpus),
            (machine.memory, self.memory),
        )
        return min(math.floor(has / (needs * self.workers)) for has, needs in pairs if needs)


class Capacity:
    """Raises at once if no machine could ever run one of the plan's stacks."""

    def __init__(self, machines: Sequence[Machine], resources: Resources, plan: Plan) -> None:
        self._machines, self._resources = machines, resources
        has_gpu = any(machine.gpus for machine in machines)
        self.device = "cuda" if (has_gpu if resources.gpus is None else resources.gpus) else "cpu"
        demands = set(map(self._demand, {stage.recipe for stage in plan.stages.values()}))
        most = max(sum(demand.fits(machine) for machine in machines) for demand in demands)
        self.slots = min(most, resources.slots or most)

    def demand(self, stack: Stack) -> Demand:
        return self._demand(stack.stages[0].recipe)

    def _demand(self, recipe: Recipe) -> Demand:
        cpus = self._resources.cpus or 1
        gpus = (self._resources.gpus or _WORD_LEVEL_GPU_SHARE) if self.device == "cuda" else 0
        able = [machine for machine in self._machines if Demand(cpus, gpus, 0).fits(machine)]
        if not able:
            sizes = sorted({f"{m.cpus:g} CPUs and {m.gpus:g} GPUs" for m in self._machines})
            raise SettingError(
                ("resources",),
                f"a stack needs {cpus} CPUs and {gpus:g} GPUs on one machine, and the machines"
                f" have {'; '.join(sizes)}",
            )
        # Memory is an estimate: it limits how many run at once, but never refuses the first.
        return Demand(cpus, gpus, int(min(_SLOT_MEMORY, max(machine.memory for machine in able))))
