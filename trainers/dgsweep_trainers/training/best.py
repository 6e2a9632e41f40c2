"""Each member's state at its best epoch so far."""

from torch import Tensor

from dgsweep_trainers.learner import Learner
from dgsweep_trainers.state.tensors import checksum, copied, state
from dgsweep_trainers.state.weights import Weights


class BestState:
    """Keeps a copy of each member's state, without the frozen parameters that never change.

    A frozen parameter is copied once it is unfrozen, or once its checksum shows that the method
    writes to it, as to a mean teacher.
    """

    def __init__(self, learner: Learner) -> None:
        self._learner, self._is_stack = learner, len(learner.job.members) > 1
        self.states: list[Weights] = [{} for _ in learner.job.members]
        # The frozen parameters that have not moved. No method that stacks writes to one.
        self.unchanged: dict[str, int | None] = {
            name: None if self._is_stack else checksum(parameter)
            for name, parameter in learner.named_parameters()
            if not parameter.requires_grad
        }

    def keep(self, position: int) -> None:
        """Copies the present state of the member at this position of the model axis."""
        now, kept = state(self._learner), self.states[self._learner.members[position]]
        for name in self._written(now):
            del self.unchanged[name]
        # The old copy goes first, so that there are never two.
        kept.clear()
        kept |= copied(
            {n: self._part(t, position) for n, t in now.items() if n not in self.unchanged}
        )

    def admit(self, name: str, parameter: Tensor) -> None:
        """Adds a parameter that was frozen to the copies. Call it before its first step."""
        if name in self.unchanged:
            del self.unchanged[name]
            for position, member in enumerate(self._learner.members):
                self.states[member] |= copied({name: self._part(parameter, position)})

    def result(self) -> list[Weights]:
        """Returns each member's best state."""
        if lost := self._written(state(self._learner)):
            # They were first written after the best epoch, when they still had their first values.
            job = self._learner.job
            first = state(job.members[0].method.build(job))
            for name in lost:
                if checksum(first[name]) != self.unchanged[name]:
                    raise ValueError(
                        f"the frozen parameter {name} has changed, and its value at the best epoch"
                        " cannot be made again; keep it in a buffer"
                    )
                self.states[0][name] = first[name]
        return self.states

    def _written(self, now: Weights) -> list[str]:
        """Returns the names of the frozen parameters that have newly changed."""
        watched = [] if self._is_stack else [name for name in self.unchanged if name in now]
        return [name for name in watched if checksum(now[name]) != self.unchanged[name]]

    def _part(self, tensor: Tensor, position: int) -> Tensor:
        return tensor[position : position + 1] if self._is_stack else tensor
