"""A method bound to a backbone: the mathematics that the loop optimises."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from dgsweep_trainers.architectures.backbone import Backbone
from dgsweep_trainers.examples import Examples, Texts
from dgsweep_trainers.job import Job
from dgsweep_trainers.optimiser import Group
from dgsweep_trainers.settings import MethodSettings
from dgsweep_trainers.streams import stream, stream_seed
from dgsweep_trainers.validation import validation_scores
from dgsweep_trainers.weights import WORD_ROWS, Weights

# The output that a method is scored on. It may record others beside it.
MAIN_OUTPUT = "final"
# A GPU scores this many of a CPU's passes at once, counting all members.
_GPU_PASS = 8


class Stepper(Protocol):
    """The loop, as a method sees it."""

    epoch: int
    step_in_epoch: int
    total_steps: int

    @property
    def steps_done(self) -> int: ...

    def update(self, loss: Tensor, group: str = "model") -> None:
        """Takes one optimiser step of a parameter group down the loss."""

    def restart_optimisers(self, lr_factor: float = 1.0) -> None:
        """Forgets the optimisers' moments, and scales the learning rate."""

    def stream(self, purpose: str) -> np.random.Generator:
        """Randomness for this step of a stack of one."""


class Learner(nn.Module):
    """Plain training of a backbone and a linear head. Methods override what they change.

    A batch has the shape [models, examples]; `members` lists the job's members still on that axis.
    """

    def __init__(self, job: Job) -> None:
        super().__init__()
        self.job = job
        self.members = list(range(len(job.members)))
        self.diagnostics: list[dict[str, float]] = [{} for _ in job.members]
        # Plain modules are made on the CPU, so that a seed means the same weights on any device.
        torch.default_generator.manual_seed(stream_seed(job.members[0].seed, "modules"))
        self.class_weights: Tensor | None = None
        if job.settings.class_weights:
            self.class_weights = job.runtime.tensor(job.train.balancing_weights(job.classes))
        self.backbone: Backbone = job.architecture.build(job)
        self.head = self.backbone.new_head(job.classes)
        self.inherit()

    # Training

    def batches(self, seed: int, epoch: int) -> list[np.ndarray]:
        """The rows of `job.train` in each step of an epoch."""
        return self.shuffled_batches(len(self.job.train), seed, epoch)

    def shuffled_batches(self, size: int, seed: int, epoch: int) -> list[np.ndarray]:
        batch_size = self.job.settings.batch_size
        order = stream(seed, "batches", self.job.domains, epoch).permutation(size)
        return np.split(order, range(batch_size, size, batch_size))

    def groups(self) -> dict[str, Group]:
        undecayed = self.backbone.word_vectors()
        return {"model": Group([p for p in self.parameters() if p is not undecayed], [undecayed])}

    def start_gradients(self, parameters: list[Tensor], gradients: list[Tensor]) -> None:
        """Fills the gradient buffers with what the loss's gradient is added to."""
        torch._foreach_zero_(gradients)

    def step(self, batch: Examples, loop: Stepper) -> None:
        loop.update(self.cross_entropy(self(self.backbone.prepare(batch.texts)), batch))

    def features(self, texts: Texts) -> Any:
        return self.backbone(self.backbone.prepare(texts))

    def forward(self, inputs: Any) -> Tensor:
        return self.head(self.backbone(inputs))

    def cross_entropy(self, logits: Tensor, batch: Examples) -> Tensor:
        """The batch mean for each model."""
        return self.example_losses(logits, self.job.runtime.tensor(batch.labels)).mean(dim=1)

    def example_losses(self, logits: Tensor, labels: Tensor) -> Tensor:
        """Cross-entropies in the shape of `labels`, with any class weights applied."""
        weights = self.class_weights
        losses = F.cross_entropy(logits.flatten(0, -2), labels.flatten(), weights, reduction="none")
        return losses.view(labels.shape)

    def lr_factor(self, epoch: int) -> float:
        """The method's own schedule. Epochs count from 0."""
        return 1.0

    # Evaluation

    def before_evaluation(self) -> None:
        """Called in evaluation mode whenever the weights have changed."""

    def validation_scores(self) -> list[dict[str, float]]:
        """Each member's loss, accuracy and macro-f1, which decide its best epoch."""
        job = self.job
        outputs = self.evaluate(self.validation_outputs, job.validation.texts)[MAIN_OUTPUT]
        return [validation_scores(own, job.validation, job.settings) for own in outputs]

    def outputs(self, texts: Texts) -> dict[str, Tensor]:
        """Log-probabilities by name, with `MAIN_OUTPUT` among them."""
        return {MAIN_OUTPUT: self(self.backbone.prepare(texts)).log_softmax(-1)}

    def validation_outputs(self, texts: Texts) -> dict[str, Tensor]:
        """As `outputs`, for texts known to come from the stage's own domains."""
        return self.outputs(texts)

    def representations(self, texts: Texts) -> dict[str, Tensor]:
        return {"features": self.features(texts)}

    def attention(self, texts: Texts) -> Tensor | None:
        return self.backbone.attention(texts, {})

    @torch.no_grad()
    def evaluate(
        self, function: Callable[[Texts], dict[str, Tensor]], texts: Texts
    ) -> dict[str, np.ndarray]:
        """Applies a function above to all the texts, giving [models, texts, ...] arrays."""
        passes = 1 if self.job.runtime.device.type == "cpu" else _GPU_PASS // len(self.members)
        pieces = list(texts.by_length(self.backbone.token_budget * max(1, passes)))
        results = [function(texts[np.tile(rows, (len(self.members), 1))]) for rows in pieces]
        order = np.argsort(np.concatenate(pieces))
        return {
            name: torch.cat([result[name] for result in results], dim=1).cpu().numpy()[:, order]
            for name in results[0]
        }

    # The end of a stage. These see one member at a time.

    def finish(self) -> None:
        """Turns the best weights into the stage's result."""

    def export(self) -> Weights:
        """What a child stage inherits."""
        values = {name: value.detach().cpu().clone() for name, value in self.named_parameters()}
        return self.backbone.portable(values)

    def bequest(self, heirs: Sequence[MethodSettings]) -> Weights:
        """What the children, whose methods these are, would otherwise each work out."""
        return {}

    # The model axis

    def stacked(self) -> list[Tensor]:
        return [*self.parameters(), *self.buffers()]

    def keep(self, positions: list[int] | slice) -> None:
        """Cuts the model axis down. A slice leaves views, which writes go through."""
        if isinstance(positions, slice):
            self.members = self.members[positions]
        else:
            self.members = [self.members[position] for position in positions]
        for tensor in self.stacked():
            tensor.data = tensor.data[positions]

    @contextmanager
    def whole_again(self) -> Iterator[None]:
        """Undoes any `keep` on leaving."""
        members, whole = self.members, [(tensor, tensor.data) for tensor in self.stacked()]
        try:
            yield
        finally:
            self.members = members
            for tensor, data in whole:
                tensor.data = data

    @contextmanager
    def only(self, member: int) -> Iterator[None]:
        with self.whole_again():
            if len(self.members) > 1:
                self.keep(slice(member, member + 1))
            yield

    @torch.no_grad()
    def inherit(self) -> None:
        """Starts each member that has a parent from that parent's weights."""
        for index, member in enumerate(self.job.members):
            if member.parent:
                with self.only(index):
                    for name, parameter in self.named_parameters():
                        if name != WORD_ROWS:
                            parameter.copy_(member.parent.weights[name])
