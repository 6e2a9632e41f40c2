"""The base class of every method that trains by gradient steps."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from dgsweep_trainers.architectures.backbone import Backbone
from dgsweep_trainers.architectures.word_level.word_table import WordTable
from dgsweep_trainers.devices.torch_private import foreach_zero_, own_buffers
from dgsweep_trainers.examples import Examples, Texts
from dgsweep_trainers.job import Job
from dgsweep_trainers.optimiser import Group
from dgsweep_trainers.settings import MethodSettings
from dgsweep_trainers.state.inheritance import FirstState, grown, taken_over
from dgsweep_trainers.state.tensors import checksum, load, loadable, state
from dgsweep_trainers.state.weights import WORD_ROWS, Weights
from dgsweep_trainers.streams import stream, stream_seed
from dgsweep_trainers.validation import validation_scores

# The output that a method is scored on. It may record others beside it.
MAIN_OUTPUT = "final"
# A GPU's evaluation pass takes this many times a CPU's tokens, counting all members.
_GPU_PASS = 8


class Stepper(Protocol):
    """The training loop, as a method's `step` and `loss` see it.

    Attributes:
        epoch: The current epoch, counted from 0.
        step_in_epoch: The current step of that epoch, counted from 0.
        total_steps: The steps that the stage takes unless it stops early.
    """

    epoch: int
    step_in_epoch: int
    total_steps: int

    @property
    def steps_done(self) -> int:
        """The steps that this stage has finished."""

    def update(self, loss: Tensor, group: str = "model") -> None:
        """Backpropagates a loss and takes one optimiser step.

        Args:
            loss: A scalar, or one value per model, [models].
            group: The key in `Learner.groups()` of the parameters to step. Only the losses of the
                group "model" count towards the recorded training loss.
        """

    def restart_optimisers(self, lr_factor: float = 1.0) -> None:
        """Resets every optimiser's moments, and multiplies the learning rate by `lr_factor`."""

    def stream(self, purpose: str) -> np.random.Generator:
        """Returns a generator that depends only on the seed, `purpose`, the stage and the step."""


class Learner(nn.Module):
    """Trains a backbone and a linear head on cross-entropy. A method overrides what it changes.

    One is built for each stage, as `YourClass(job)`. The loop then calls `before_training` once; in
    each epoch `batches`, `step` for each batch, `before_evaluation` and `validation_scores`; and,
    with the best epoch's state restored, `finish`, `outputs` and `export`.

    Batches, features and logits have a leading axis, [models], whose size is 1 unless the method's
    settings declare `stackable`.

    For a sequential method, set `course = "sequential"` in its `MethodSettings`. Each stage then
    trains on one domain, and starts from the previous stage's parameters and persistent buffers.
    `job.members[0].parent` is None in the first stage. To anchor a penalty, copy the inherited
    weights in `__init__` or `before_training`, and add the penalty in `step`.

    An exported model is built again from a job with no rows, and is then given the trained tensors.
    So make modules in `__init__`, read `job.train` in `before_training` or later, and keep whatever
    prediction needs in parameters or persistent buffers.

    Attributes:
        job: The stage's `Job`.
        method: The method's settings. In a stack of several, they are the first member's.
        backbone: The `Backbone`. Its features have the size `backbone.width`.
        head: The layer from features, [models, batch, width], to logits, [models, batch, classes].
        members: The indices in `job.members` of the models that are still training.
        diagnostics: A dictionary for each member. The numbers put there are recorded with the
            stage.
    """

    def __init__(self, job: Job) -> None:
        """Builds the backbone and the head, with the parent stage's weights if there is one."""
        super().__init__()
        self.job = job
        self.method: Any = job.members[0].method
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
        self._take_over(state(self))
        self._base_state = state(self)
        # The names of the parameters and buffers that a subclass has added.
        self.additions: list[str] = []
        # The backbone's tensors that a subclass has wrapped or replaced, by their original names.
        self.displaced: Weights = {}

    # The start of a stage

    def set_up(self) -> None:
        """Inherits what subclasses have added, and moves the model to its device.

        `MethodSettings.build` calls it after `__init__`. Override `before_training`, and not this.
        """
        base, now, runtime = self._base_state, state(self), self.job.runtime
        self.additions = [name for name, tensor in now.items() if base.get(name) is not tensor]
        # A layer that a subclass has only wrapped has a new name, but is not a new constant.
        wrapped = set(base.values())
        fixed = [n for n in self.additions if not (now[n].requires_grad or now[n] in wrapped)]
        gone = (n for n in base if n.startswith("backbone.") and now.get(n) is not base[n])
        self.displaced, self._base_state = {name: base[name] for name in gone}, {}
        self.to(runtime.dtype)
        self._note_first_state(self.additions, fixed)
        self._take_over(self.additions)
        if parent := self.job.members[0].parent:
            late = {n: t for n, t in grown(parent.weights).items() if n not in now}
            self.load_member(0, {name: t for name, t in late.items() if self.inherits(name)})
        self.to(runtime.device, runtime.dtype)
        self.initial_buffers = dict(self.named_buffers())
        if self.job.train:
            self.before_training()

    def inherits(self, name: str) -> bool:
        """Returns whether the parameter or buffer of this name comes from the parent stage.

        If not, it keeps the value from `__init__` in every stage.
        """
        return True

    def before_training(self) -> None:
        """Called once, when the whole state has been inherited and is on its device.

        It is not called when an exported model is built for prediction.
        """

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

    def _note_first_state(self, names: Collection[str], fixed: Collection[str]) -> None:
        for index, first in enumerate(self._first_states):
            with self.only(index):
                now = state(self)
                first.shapes |= {name: now[name].shape for name in names}
                first.checksums |= {name: checksum(now[name]) for name in fixed}

    # Training

    def batches(self, seed: int, epoch: int) -> list[np.ndarray]:
        """Returns, for each step of an epoch, the indices of its rows in `job.train`.

        Every epoch must have the same number of steps. Epochs count from 0.
        """
        return self.shuffled_batches(len(self.job.train), seed, epoch)

    def shuffled_batches(self, size: int, seed: int, epoch: int) -> list[np.ndarray]:
        """Returns the indices below `size`, shuffled and cut into batches of `batch_size`."""
        batch_size = self.job.settings.batch_size
        order = stream(seed, "batches", self.job.domains, epoch).permutation(size)
        return np.split(order, range(batch_size, size, batch_size))

    def groups(self) -> dict[str, Group]:
        """Returns the parameter groups by name. Each gets an optimiser of its own.

        By default there is one, "model", in which only the word vectors have no weight decay.
        """
        return {"model": self.group_of(self)}

    def group_of(self, *modules: nn.Module, lr_factor: float = 1.0) -> Group:
        """Returns a group of these modules' parameters, with no decay of the word vectors."""
        parameters: list[Tensor] = [p for module in modules for p in module.parameters()]
        table = self.backbone.word_vectors()
        decayed = [p for p in parameters if p is not table]
        return Group(decayed, [p for p in parameters if p is table], lr_factor=lr_factor)

    def start_gradients(self, parameters: list[Tensor], gradients: list[Tensor]) -> None:
        """Initialises the gradient buffers, to which the loss's gradient is then added.

        It zeroes them by default. A penalty whose gradient is known can write that here instead.

        Args:
            parameters: The trainable parameters of the group that is about to step.
            gradients: Their buffers, in the same order and shapes, to be written in place.
        """
        foreach_zero_(gradients)

    def step(self, batch: Examples, loop: Stepper) -> None:
        """Trains on one batch, by calling `loop.update` at least once.

        Args:
            batch: Rows of `job.train`. Its texts, labels and domains are [models, batch].
            loop: The training loop.
        """
        loop.update(self.cross_entropy(self(self.backbone.prepare(batch.texts)), batch))

    def features(self, texts: Texts) -> Any:
        """Maps texts, [models, batch], to the backbone's features, [models, batch, width]."""
        return self.backbone(self.backbone.prepare(texts))

    def forward(self, inputs: Any) -> Tensor:
        """Maps the result of `backbone.prepare(texts)` to logits, [models, batch, classes]."""
        return self.head(self.backbone(inputs))

    def cross_entropy(self, logits: Tensor, batch: Examples) -> Tensor:
        """Maps logits, [models, batch, classes], to each model's mean loss, [models]."""
        return self.example_losses(logits, self.job.runtime.tensor(batch.labels)).mean(dim=1)

    def example_losses(self, logits: Tensor, labels: Tensor) -> Tensor:
        """Maps logits, [..., classes], and labels, [...], to cross-entropies, [...].

        The class weights are applied if `train.class_weights` is on.
        """
        weights = self.class_weights
        losses = F.cross_entropy(logits.flatten(0, -2), labels.flatten(), weights, reduction="none")
        return losses.view(labels.shape)

    def lr_factor(self, epoch: int) -> float:
        """Returns the factor on the learning rate in this epoch. Epochs count from 0."""
        return 1.0

    # Evaluation

    def before_evaluation(self) -> None:
        """Called in evaluation mode before scoring, whenever the weights have changed."""

    def validation_scores(self) -> list[dict[str, float]]:
        """Returns each model's validation loss and metrics, which decide its best epoch."""
        job = self.job
        outputs = self.evaluate(self.validation_outputs, job.validation.texts)[MAIN_OUTPUT]
        return [validation_scores(own, job.validation, job.settings) for own in outputs]

    def outputs(self, texts: Texts) -> dict[str, Tensor]:
        """Maps texts, [models, batch], to named log-probabilities, [models, batch, classes].

        The method is scored on the one named "final", which must be there. Others are recorded
        beside it. It is called in evaluation mode, without gradients.
        """
        return {MAIN_OUTPUT: self(self.backbone.prepare(texts)).log_softmax(-1)}

    def validation_outputs(self, texts: Texts) -> dict[str, Tensor]:
        """Returns the same as `outputs`, for texts known to come from the stage's own domains."""
        return self.outputs(texts)

    def representations(self, texts: Texts) -> dict[str, Tensor]:
        """Maps texts, [models, batch], to the named features that reports can draw.

        Each is [models, batch, size].
        """
        return {"features": self.features(texts)}

    def attention(self, texts: Texts) -> Tensor | None:
        """Returns the weight of each token, [models, batch, tokens], or None if there are none."""
        return self.backbone.attention(texts, {})

    @torch.no_grad()
    def evaluate(
        self, function: Callable[[Texts], dict[str, Tensor]], texts: Texts
    ) -> dict[str, np.ndarray]:
        """Applies a function such as `outputs` to any number of texts, without gradients.

        Args:
            function: Maps texts, [models, batch], to named tensors, [models, batch, ...].
            texts: One-dimensional. Every model is given all of them.

        Returns:
            The function's results by name, as arrays of [models, texts, ...].
        """
        passes = 1 if self.job.runtime.device.type == "cpu" else _GPU_PASS // len(self.members)
        pieces = list(texts.by_length(self.backbone.token_budget * max(1, passes)))
        results = [function(texts[np.tile(rows, (len(self.members), 1))]) for rows in pieces]
        order = np.argsort(np.concatenate(pieces))
        return {
            name: torch.cat([result[name] for result in results], dim=1).cpu().numpy()[:, order]
            for name in results[0]
        }

    # The end of a stage. These are called with the model axis narrowed to one member.

    def finish(self) -> None:
        """Called once after training, in the best epoch's state. It may change the weights."""

    def export(self) -> Weights:
        """Returns what the next stage finds in `job.members[0].parent.weights`.

        These are CPU tensors by name. To pass on more than the state, add to `super().export()`.
        """
        last = state(self)
        values = {name: tensor.detach().cpu().clone() for name, tensor in last.items()}
        return self.backbone.portable(values) | self._first_states[self.members[0]].marks(last)

    def shared_with_children(self, child_methods: Sequence[MethodSettings]) -> Weights:
        """Returns further tensors to store with the weights, so that they are computed once.

        Args:
            child_methods: The methods of the stages that will start from these weights.
        """
        return {}

    # The model axis

    def stacked(self) -> list[Tensor]:
        """Returns the tensors that have a model axis."""
        return [*self.parameters(), *self.buffers()]

    def keep(self, positions: list[int] | slice) -> None:
        """Keeps only these positions of the model axis. With a slice, writes reach the original."""
        if isinstance(positions, slice):
            self.members = self.members[positions]
        else:
            self.members = [self.members[position] for position in positions]
        for tensor in self.stacked():
            tensor.data = tensor.data[positions]

    @contextmanager
    def whole_again(self) -> Iterator[None]:
        """Undoes, at the end of the block, any `keep` made within it."""
        if len(self.members) == 1:
            yield
            return
        members, whole = self.members, [(tensor, tensor.data) for tensor in self.stacked()]
        # A method may rebind a buffer meanwhile, to a tensor with fewer members.
        bindings = [(buffers, dict(buffers)) for buffers in map(own_buffers, self.modules())]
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
        """Narrows the model axis to this one position for the length of the block."""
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
