"""Fish: a step on each source in turn, of which only a part is kept."""

from dgsweep_trainers.devices.torch_private import foreach_lerp_
from dgsweep_trainers.examples import Examples
from dgsweep_trainers.generalization.erm import ERM
from dgsweep_trainers.learner import Stepper
from dgsweep_trainers.state.tensors import trainable


class Fish(ERM):
    def step(self, batch: Examples, loop: Stepper) -> None:
        parameters = [parameter.data for parameter in trainable(self).values()]
        before = [parameter.clone() for parameter in parameters]
        for source in range(self.sources):
            super().step(batch[batch.domains == source][None], loop)
        foreach_lerp_(parameters, before, 1 - self.method.meta_lr)
