"""What the driver and the trainers say to each other."""

from dataclasses import dataclass, field, replace

from dgsweep.execution.demand import Demand
from dgsweep.planning.stacks import Stack


@dataclass(frozen=True, eq=False)
class StackTask:
    """One stack to train, with what the driver has reserved for it."""

    stack: Stack
    demand: Demand
    checkpoint_seconds: float

    def __deepcopy__(self, memo: object) -> "StackTask":
        # Tune copies a trial's configuration many times over.
        return self


@dataclass(frozen=True)
class StackReport:
    """How a stack ended. A stage that is neither done nor failed lacked its parent's weights."""

    done: tuple[str, ...] = ()
    # The cause, by stage key.
    failed: dict[str, str] = field(default_factory=dict)
    seconds: float = 0.0
    traceback: str = ""
    storage_error: str = ""
    # Why no stack of this kind can train where it was sent, which ends the run.
    refusal: str = ""
    # The error after which the process could no longer use its GPU.
    gpu_fault: str = ""

    @property
    def is_cut_short(self) -> bool:
        """Whether the trouble would meet any other stages that the process went on to."""
        return bool(self.storage_error or self.refusal or self.gpu_fault)

    def then(self, later: "StackReport") -> "StackReport":
        """Merges the reports of two parts of a stack. This one must not have been cut short."""
        return replace(
            later,
            done=self.done + later.done,
            failed=self.failed | later.failed,
            traceback=self.traceback + later.traceback,
        )
