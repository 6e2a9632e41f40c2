"""What a stack asks of the machines, and how many can run at once."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from dgsweep.errors import SettingError
from dgsweep.sweeps.plan import Plan
from dgsweep.sweeps.stacks import Stack
from dgsweep.sweeps.stages import Recipe
from dgsweep.sweeps.sweep import Resources

# A Tune actor, a Train controller with its helpers, and a worker that has imported torch.
_SLOT_BYTES = 1.5 * 2**30
_WORD_LEVEL_GPU_SHARE = 0.25
# Weights, gradients, two moments and the best weights, and a checkpoint's copy of most of them.
_BYTES_PER_PARAMETER = 36
# With the heap's gaps. For 48 texts of up to 256 tokens, MiniLM-L6 takes 6 GB and BERT-base 18 GB.
_BYTES_PER_ACTIVATION = 64
_BYTES_PER_ATTENTION_WEIGHT = 14
_AVERAGED_COPIES = {"none": 0, "ema": 1, "swad": 4}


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
    memory: int = 0
    workers: int = 1

    def fits(self, machine: Machine) -> int:
        pairs = zip(vars(machine).values(), (self.cpus, self.gpus, self.memory), strict=True)
        return math.floor(min(has / (needs * self.workers) for has, needs in pairs if needs))


class Capacity:
    """Raises at once if no machine could ever run one of the plan's stacks."""

    def __init__(
        self, machines: Sequence[Machine], resources: Resources, plan: Plan, one_at_a_time: bool
    ) -> None:
        if one_at_a_time:
            resources = resources.model_copy(update={"workers": 1, "slots": 1})
        self._machines, self._resources = machines, resources
        self.checkpoint_seconds = resources.checkpoint_seconds
        has_gpu = any(machine.gpus for machine in machines)
        self.device = "cuda" if (has_gpu if resources.gpus is None else resources.gpus) else "cpu"
        stages = plan.stages.values()
        self._most_domains = max(len(stage.domains) for stage in stages)
        first_stages = sum(1 for stage in stages if stage.recipe.is_large and not stage.parent)
        self._encoders_at_once = 1 if one_at_a_time else first_stages
        self._demands = {_shape(r): self._demand(r) for r in {stage.recipe for stage in stages}}
        self.resize(machines)

    def resize(self, machines: Sequence[Machine]) -> None:
        """Machines have joined or left. What each stack asks for stays as it was."""
        self._room = {
            demand: max(1, sum(demand.fits(machine) for machine in machines))
            for demand in set(self._demands.values())
        }
        self.slots = self._resources.slots or max(self._room.values())

    def demand(self, stack: Stack) -> Demand:
        return self._demands[_shape(stack.stages[0].recipe)]

    def admits(self, stack: Stack, running: Collection[Stack]) -> bool:
        """Whether it fits beside the others. Slots asked for beyond that wait for machines."""
        if self._resources.slots:
            return len(running) < self._resources.slots
        shares = (1 / self._room[self.demand(each)] for each in (stack, *running))
        return not running or math.fsum(shares) <= 1 + 1e-9

    def _demand(self, recipe: Recipe) -> Demand:
        asked = self._resources
        is_large = recipe.is_large
        gpus = asked.gpus or (1 if is_large else _WORD_LEVEL_GPU_SHARE)
        gpus *= is_large or recipe.method.takes_steps
        workers = asked.workers if recipe.model else 1
        demand = Demand(asked.cpus or 1, gpus if self.device == "cuda" else 0, workers=workers)
        if workers > 1 and 0 < demand.gpus < 1:
            raise SettingError(
                ("resources", "gpus"), "with several workers, each needs a whole GPU"
            )
        able = [machine for machine in self._machines if demand.fits(machine)]
        if not able:
            sizes = sorted({f"{m.cpus:g} CPUs and {m.gpus:g} GPUs" for m in self._machines})
            raise SettingError(
                ("resources",),
                f"a stack needs {workers * demand.cpus} CPUs and {workers * demand.gpus:g} GPUs on"
                f" one machine, and the machines have {'; '.join(sizes)}",
            )
        # Memory is an estimate: it limits how many run at once, but never refuses the first.
        largest = max(machine.memory for machine in able) / workers
        demand = replace(demand, memory=int(min(self._memory(recipe, workers), largest)))
        if is_large and not demand.gpus and not asked.cpus:
            # A few large stages would leave cores idle, so each takes its share of them.
            room = {machine: demand.fits(machine) for machine in able if demand.fits(machine)}
            at_once = math.ceil(self._encoders_at_once / len(room))
            share = min(m.cpus // (min(fits, at_once) * workers) for m, fits in room.items())
            demand = replace(demand, cpus=int(share))
        return demand

    def _memory(self, recipe: Recipe, workers: int) -> float:
        if not recipe.model:
            # Weights stored in 16 bits may be loaded in 32.
            return _SLOT_BYTES + 2 * recipe.weight_bytes
        tokens = recipe.train.batch_size * self._most_domains * recipe.train.max_tokens / workers
        of_attention = recipe.model.heads * recipe.train.max_tokens * _BYTES_PER_ATTENTION_WEIGHT
        of_a_token = recipe.model.width * _BYTES_PER_ACTIVATION + of_attention
        activations = tokens * recipe.model.layers * of_a_token * (self.device == "cpu")
        copies = _AVERAGED_COPIES[recipe.train.averaging]
        # Each copy is in a checkpoint too.
        weights = recipe.model.parameters * (_BYTES_PER_PARAMETER + 8 * copies)
        return _SLOT_BYTES + weights + activations


def _shape(recipe: Recipe) -> tuple[object, ...]:
    """All that a demand depends on. A later round's recipes are new, but their shapes are not."""
    sizes = (recipe.weight_bytes, recipe.train.batch_size, recipe.train.max_tokens)
    return recipe.model, recipe.method.takes_steps, recipe.train.averaging, *sizes


def memory_advice(recipe: Recipe) -> str:
    smaller = "lower train.batch_size, train.max_tokens or resources.slots"
    if not recipe.model:
        return smaller
    return f"give the encoder `activation_checkpointing: true`, or {smaller}"
