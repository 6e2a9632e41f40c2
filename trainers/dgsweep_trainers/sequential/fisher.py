"""The diagonal of the empirical Fisher information, for one member of a stack."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby

import numpy as np
import torch
from torch.func import functional_call

from dgsweep_trainers.architectures.word_level.base import WordLevel
from dgsweep_trainers.devices.process_group import SINGLE_PROCESS
from dgsweep_trainers.devices.torch_private import foreach_addcmul_
from dgsweep_trainers.examples import PAD, Examples
from dgsweep_trainers.learner import Learner
from dgsweep_trainers.state.tensors import buffers, copied, load, trainable
from dgsweep_trainers.state.weights import WORD_IDS, WORD_ROWS, Weights
from dgsweep_trainers.streams import stream_seed

# The batch size of the HAT authors' EWC, whose estimate `per-batch` reproduces.
_REFERENCE_BATCH = 20
# How many numbers the gradients held at once may have, and how many tokens their texts: a CPU
# wants them in its cache, a GPU wants few launches.
_AT_ONCE = {"cpu": (2**25, 2**12), "cuda": (2**28, 2**16)}


def fisher_information(learner: Learner, examples: Examples, per_batch: bool = False) -> Weights:
    """Returns the mean squared gradient of the data loss, per example and without dropout.

    `per_batch` squares the mean gradient of unshuffled batches instead, with dropout on. Frozen
    parameters have no entry.
    """
    if not trainable(learner):
        return {}
    size = _REFERENCE_BATCH if per_batch else 1
    groups = np.split(np.arange(len(examples)), range(size, len(examples), size))
    learner.eval()
    learner.backbone.train(per_batch)
    summed = _on_the_model_axis if isinstance(learner.backbone, WordLevel) else _one_by_one
    # With dropout on, running statistics would follow these examples too.
    before = copied(buffers(learner))
    # Any class weights are those of the examples' own stage, whichever stage measures them.
    job, own_weights = learner.job, learner.class_weights
    if own_weights is not None:
        learner.class_weights = job.runtime.tensor(examples.balancing_weights(job.classes))
    try:
        with torch.enable_grad():
            sums = summed(learner, examples, groups)
    finally:
        learner.class_weights = own_weights
    load(learner, before, job.runtime.device)
    return {
        name: value if name == WORD_IDS else value.cpu() / len(groups)
        for name, value in sums.items()
    }


def _on_the_model_axis(learner: Learner, examples: Examples, groups: list[np.ndarray]) -> Weights:
    """Sums the squared gradients with groups on the model axis, many in one backward pass.

    Layers that a subclass has added have no model axis, so with those the groups go one by one.
    """
    backbone, runtime = learner.backbone, learner.job.runtime
    assert isinstance(backbone, WordLevel)
    weights = {name: p.detach() for name, p in learner.named_parameters() if name != WORD_ROWS}
    free = trainable(learner)
    sums = {name: torch.zeros_like(weight) for name, weight in weights.items() if name in free}
    word_ids = np.union1d(examples.texts.packed(), [PAD])
    word_sums = runtime.tensor(np.zeros((len(word_ids), backbone.vector_size)))
    stacked = weights.keys() - learner.additions
    matrices = {n for n in stacked if n.startswith("backbone.") and weights[n].shape[-2] > 1}
    # They are cast before they are expanded, so that their views stay views.
    weights |= {name: weights[name].to(runtime.compute_dtype) for name in matrices}
    numbers, tokens = _AT_ONCE["cpu" if runtime.device.type == "cpu" else "cuda"]
    limit = min(
        numbers // sum(weight.numel() for weight in weights.values()),
        tokens // (len(groups[0]) * int(examples.texts.lengths.max())),
    )
    # Texts of similar length go together, to spare padding.
    groups = sorted(groups, key=lambda group: (-len(group), -examples.texts.lengths[group].max()))
    for rows in _equal_sized(groups, 1 if learner.additions else max(1, limit)):
        batch = examples[rows]
        if backbone.training:
            backbone.reseed([_dropout_seed(learner, group) for group in rows])
        with torch.no_grad():
            words = backbone.prepare(batch.texts)
        vectors = words.vectors.requires_grad_()
        views = {
            name: weight.expand(len(rows), *weight.shape[1:]) if name in stacked else weight
            for name, weight in weights.items()
        }
        measured = [views[name].requires_grad_() for name in sums]
        logits = functional_call(learner, views, replace(words, vectors=vectors))
        loss = learner.cross_entropy(logits, batch).sum()
        of_words, *of_weights = torch.autograd.grad(
            loss, [vectors, *measured], materialize_grads=True
        )
        for name, gradients in zip(sums, of_weights, strict=True):
            # A matrix's gradients are large and its own; a bias may share its with another.
            squares = gradients.mul_(gradients) if name in matrices else gradients.square()
            sums[name] += squares.sum(dim=0) if name in stacked else squares
        slots = runtime.tensor(np.searchsorted(word_ids, words.ids.ravel()))
        word_sums.index_add_(0, slots, of_words.flatten(0, 1).square())
    if WORD_ROWS not in free:
        return sums
    word_sums[0] = 0  # padding
    return sums | {WORD_IDS: torch.from_numpy(word_ids), WORD_ROWS: word_sums}


def _one_by_one(learner: Learner, examples: Examples, groups: list[np.ndarray]) -> Weights:
    """Sums the squared gradients with a backward pass for each group, shared among the workers.

    This suits encoders, where one text fills a matrix product and a gradient is as large as the
    model.
    """
    backbone, parameters = learner.backbone, trainable(learner)
    sums = {name: torch.zeros_like(parameter) for name, parameter in parameters.items()}
    process_group, backbone.process_group = backbone.process_group, SINGLE_PROCESS
    for group in groups[process_group.rank :: process_group.size]:
        batch = examples[group[None]]
        learner.job.runtime.seed_default_generator(_dropout_seed(learner, group))
        loss = learner.cross_entropy(learner(backbone.prepare(batch.texts)), batch).sum()
        gradients = torch.autograd.grad(loss, list(parameters.values()), materialize_grads=True)
        foreach_addcmul_(list(sums.values()), gradients, gradients, process_group.size)
    backbone.process_group = process_group
    process_group.average(list(sums.values()))
    return sums


def _dropout_seed(learner: Learner, group: np.ndarray) -> int:
    return stream_seed(learner.job.members[learner.members[0]].seed, "fisher", int(group[0]))


def _equal_sized(groups: list[np.ndarray], limit: int) -> Iterator[np.ndarray]:
    """Yields arrays of at most `limit` consecutive groups of equal size."""
    for _, equal in groupby(groups, len):
        stacked = np.stack(list(equal))
        yield from np.split(stacked, range(limit, len(stacked), limit))
