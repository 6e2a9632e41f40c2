"""The one training loop. It owns the optimisers, early stopping and the best state."""

import time
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from dgsweep_trainers.learner import Learner
from dgsweep_trainers.optimiser import Group, Optimiser
from dgsweep_trainers.settings import TrainSettings
from dgsweep_trainers.state.tensors import buffer_slots, drop_buffers, trainable
from dgsweep_trainers.state.weights import Weights
from dgsweep_trainers.streams import stream, stream_seed
from dgsweep_trainers.training.averaged_state import AveragedState
from dgsweep_trainers.training.best import BestState
from dgsweep_trainers.validation import EarlyStopping


class Loop:
    def __init__(self, learner: Learner, settings: TrainSettings | None = None) -> None:
        self.job = learner.job
        self.learner = learner.to(self.job.runtime.device, self.job.runtime.dtype)
        self.settings = settings = settings or self.job.settings
        if settings.averaging == "swad":
            # SWAD has its own rule for stopping.
            self.settings = settings.model_copy(update={"patience": None})
        self.optimisers = {name: Optimiser(each, settings) for name, each in self.groups().items()}
        self.stopping_states = [EarlyStopping() for _ in self.job.members]
        self.best = BestState(learner)
        self._buffer_slots = {name for name, _ in buffer_slots(learner)}
        self.epoch = self.step_in_epoch = 0
        self.steps_per_epoch = len(learner.batches(0, 0))
        self.total_steps = settings.epochs * self.steps_per_epoch
        self.loss_sum = self.job.runtime.tensor(np.zeros(len(self.job.members)))
        self.updates = 0
        self.averaging = AveragedState(learner, settings, self.total_steps, self.job.runtime.device)
        self._clock = time.perf_counter()

    def groups(self) -> dict[str, Group]:
        return self.learner.groups()

    def start_training(self) -> None:
        self.learner.train()

    @property
    def steps_done(self) -> int:
        return self.epoch * self.steps_per_epoch + self.step_in_epoch

    def run(
        self,
        after_step: Callable[[], None] = lambda: None,
        after_epoch: Callable[[], None] = lambda: None,
    ) -> None:
        """Trains every member until it stops, and leaves each in its best state."""
        learner = self.learner
        with learner.whole_again():
            while self.epoch < self.settings.epochs:
                self.train_epoch(after_step)
                with self.averaging.in_place():
                    self._validate()
                    after_epoch()
                self.epoch, self.step_in_epoch = self.epoch + 1, 0
                if not self._drop_stopped_members():
                    break
        learner.zero_grad()
        averaged = self.averaging.result()
        for member, values in enumerate([averaged] if averaged else self.best.result()):
            if not self.stopping_states[member].error:
                self.restore(member, values)

    def restore(self, member: int, values: Weights) -> None:
        """Returns a member to an earlier state, and removes the buffers that were set since."""
        self.learner.load_member(member, values)
        if len(self.job.members) == 1:
            drop_buffers(self.learner, values, self._buffer_slots)

    def train_epoch(self, after_step: Callable[[], None] = lambda: None) -> None:
        learner, job = self.learner, self.job
        self.start_training()
        seeds = [job.members[member].seed for member in learner.members]
        batches = {seed: learner.batches(seed, self.epoch) for seed in set(seeds)}
        noise = [stream_seed(seed, "dropout", job.domains, self.epoch) for seed in seeds]
        for step in range(self.step_in_epoch, self.steps_per_epoch):
            # Seeding every step afresh lets training resume at any step with no generator state.
            job.runtime.seed_default_generator(noise[0] + step)
            learner.backbone.reseed([seed + step for seed in noise])
            learner.step(job.train[np.stack([batches[seed][step] for seed in seeds])], self)
            self.step_in_epoch = step + 1
            self.averaging.after_step(self.steps_done, self._validation_loss)
            after_step()

    def update(self, loss: Tensor, group: str = "model") -> None:
        optimiser = self.optimisers[group]
        if optimiser.follow_freezing():
            self._admit_unfrozen()
        if optimiser.parameters:
            self._descend(loss, optimiser)
        if group == "model":
            self.loss_sum += loss.detach()
            self.updates += 1

    def restart_optimisers(self, lr_factor: float = 1.0) -> None:
        self.stopping_states[0].lr_factor *= lr_factor
        for optimiser in self.optimisers.values():
            optimiser.restart()

    def stream(self, purpose: str) -> np.random.Generator:
        seed = self.job.members[0].seed
        return stream(seed, purpose, self.job.domains, self.epoch, self.step_in_epoch)

    def charge_time(self) -> None:
        """Divides the time since the last call among the members still training."""
        previous, self._clock = self._clock, time.perf_counter()
        for stopping in self._active():
            stopping.seconds += (self._clock - previous) / len(self.learner.members)

    def _active(self) -> list[EarlyStopping]:
        """Returns the early-stopping state at each position of the model axis."""
        return [self.stopping_states[member] for member in self.learner.members]

    def _admit_unfrozen(self) -> None:
        """Starts to track the best and averaged values of any parameter that has been unfrozen."""
        for name, parameter in trainable(self.learner).items():
            self.best.admit(name, parameter)
            self.averaging.admit(name, parameter)

    def _descend(self, loss: Tensor, optimiser: Optimiser) -> None:
        members = self.learner.members
        optimiser.attach_gradients()
        with torch.no_grad():
            self.learner.start_gradients(optimiser.parameters, optimiser.gradients)
        loss.sum().backward()
        self.job.runtime.process_group.average(optimiser.gradients)
        # A method or a schedule that changes the rate trains in a stack of one.
        factor = self.stopping_states[members[0]].lr_factor * self.learner.lr_factor(self.epoch)
        optimiser.step(self.settings.lr * factor, len(members))

    @torch.no_grad()
    def _validate(self) -> None:
        scores = self._validation_scores()
        train_losses = (self.loss_sum / self.updates).tolist()
        self.loss_sum.zero_()
        self.updates = 0
        for position, stopping in enumerate(self._active()):
            if stopping.observe(train_losses[position], scores[position], self.settings):
                self.best.keep(position)
        self.stopping_states[0].stopped |= self.averaging.has_ended()
        self.charge_time()

    def _validation_scores(self) -> list[dict[str, float]]:
        self.learner.eval()
        self.learner.before_evaluation()
        return self.learner.validation_scores()

    def _validation_loss(self) -> float:
        """Validates part-way through an epoch, and goes back to training mode."""
        [scores] = self._validation_scores()
        self.start_training()
        return scores["loss"]

    def _drop_stopped_members(self) -> bool:
        """Removes stopped members from the model axis, and returns whether any is left."""
        going = [at for at, stopping in enumerate(self._active()) if not stopping.stopped]
        if 0 < len(going) < len(self.learner.members):
            self._admit_unfrozen()
            self.learner.keep(going)
            self.loss_sum = self.loss_sum[going]
            for optimiser in self.optimisers.values():
                optimiser.keep(going)
        return bool(going)
