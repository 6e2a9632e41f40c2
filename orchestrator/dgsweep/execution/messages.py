"""What the driver and the trainers say to each other."""

from dataclasses import dataclass, field

from dgsweep.execution.demand import Demand
from dgsweep.sweeps.stacks import Stack


@dataclass(frozen=True, eq=False)
class Order:
    stack: Stack
    demand: Demand
    checkpoint_seconds: float

    def __deepcopy__(self, memo: object) -> "Order":
        # Tune copies a trial's configuration many times over.
        return self


@dataclass(frozen=True)
class StackReport:
    """A stage that is neither done nor failed was not tried: its parent's weights had gone."""

    done: tuple[str, ...] = ()
    # The cause, by stage key.
    failed: dict[str, str] = field(default_factory=dict)
    seconds: float = 0.0
    traceback: str = ""
    storage_error: str = ""
