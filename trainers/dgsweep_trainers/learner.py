"""A method bound to a backbone: the mathematics that the loop optimises."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from dgsweep_trainers.architectures.backbone import Backbone
from dgsweep_trainers.architectures.word_level.word_table import WordTable
from dgsweep_trainers.examples import Examples, Texts
from dgsweep_trainers.inheritance import FirstState, grown, taken_over
from dgsweep_trainers.job import Job
from dgsweep_trainers.optimiser import Group
from dgsweep_trainers.settings import MethodSettings
from dgsweep_trainers.state import checksum, load, loadable, state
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
        self._first_states = [FirstState() for _ in job.members]
        self._note_first_state(state(self), ())
        # A subclass's `__init__` may read these weights. What it adds is inherited in `set_up`.
        self.inherit()
        self._base_state = state(self)
        # The names of the parameters and buffers that a subclass has added.
        self.additions: list[str] = []
        # The backbone's tensors that it has wrapped or replaced, by the names that they had.
        self.displaced: Weights = {}

    # The start of a stage

    def set_up(self) -> None:
        """Follows the `__init__` of every subclass, when the model is built."""
        base, now, runtime = self._base_state, state(self), self.job.runtime
        self.additions = [name for name, tensor in now.items() if base.get(name) is not tensor]
        # A layer that a subclass has only wrapped has a new name, but is no constant of its own.
        wrapped = set(base.values())
        still = [n for n in self.additions if not (now[n].requires_grad or now[n] in wrapped)]
        gone = (n for n in base if n.startswith("backbone.") and now.get(n) is not base[n])
        self.displaced, self._base_state = {name: base[name] for name in gone}, {}
        self.to(runtime.dtype)
        self._note_first_state(self.additions, still)
        self._take_over(self.additions)
        if parent := self.job.members[0].parent:
            late = {n: t for n, t in grown(parent.weights).items() if n not in now}
            self.load_member(0, {name: t for name, t in late.items() if self.inherits(name)})
        self.to(runtime.device, runtime.dtype)
        self.before_training()

    def inherit(self) -> None:
        """Starts each member that has a parent from that parent's state."""
        self._take_over(state(self))

    def inherits(self, name: str) -> bool:
        """If not, the parameter or buffer of this name starts every stage afresh."""
        return True

    def before_training(self) -> None:
        """Called once the whole state is inherited, and is on its device."""

    def _take_over(self, names: Collection[str]) -> None:
        # The word table fills itself, as its words differ from stage to stage.
        has_table = isinstance(getattr(self.backbone, "table", None), WordTable)
        names = [n for n in names if self.inherits(n) and not (has_table and n == WORD_ROWS)]
        for index, member in enumerate(self.job.members):
            if member.parent and names:
                self.to(self.job.runtime.device, self.job.runtime.dtype)
                with self.only(index):
                    values = taken_over(state(self), names, member.parent.weights)
                self.load_member(index, values)

    def _note_first_state(self, names: Collection[str], still: Collection[str]) -> None:
        for index, first in enumerate(self._first_states):
            with self.only(index):
                now = state(self)
                first.shapes |= {name: now[name].shape for name in names}
                first.checksums |= {name: checksum(now[name]) for name in still}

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
        last = state(self)
        values = {name: tensor.detach().cpu().clone() for name, tensor in last.items()}
        return self.backbone.portable(values) | self._first_states[self.members[0]].marks(last)

    def shared_with_children(self, child_methods: Sequence[MethodSettings]) -> Weights:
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
        if len(self.members) == 1:
            yield
            return
        members, whole = self.members, [(tensor, tensor.data) for tensor in self.stacked()]
        # A method may rebind a buffer meanwhile, to a tensor with fewer members.
        bindings = [(module._buffers, dict(module._buffers)) for module in self.modules()]
        try:
            yield
        finally:
            self.members = members
            for tensor, data in whole:
                tensor.data = data
            for buffers, bound in bindings:
                buffers.clear()
                buffers.update(bound)

    @contextmanager
    def only(self, member: int) -> Iterator[None]:
        with self.whole_again():
            if len(self.members) > 1:
                self.keep(slice(member, member + 1))
            yield

    def load_member(self, member: int, values: Weights) -> None:
        """Sets one member's state. In a stack of several, no tensor can change its shape."""
        if len(self.job.members) == 1:
            values = {name: values[name] for name in loadable(self, values)}
            load(self, values, self.job.runtime.device)
            return
        now = state(self)
        for name, value in values.items():
            now[name].data[member : member + 1] = value
