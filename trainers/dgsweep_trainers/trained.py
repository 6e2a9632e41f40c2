"""Converts a trained model to tensors for export, and those tensors back to a model."""

from dataclasses import replace

import numpy as np
import torch

from dgsweep_trainers.architectures.word_level.word_table import WordTable
from dgsweep_trainers.estimator import Estimator
from dgsweep_trainers.examples import NO_EXAMPLES, Examples, Texts
from dgsweep_trainers.job import Job, Member, ParentStage
from dgsweep_trainers.learner import MAIN_OUTPUT, Learner
from dgsweep_trainers.state.tensors import load, state
from dgsweep_trainers.state.weights import WORD_IDS, WORD_ROWS, Weights, prefixed, section

TrainedModel = Learner | Estimator
VECTORS = "vectors"
_TABLE = "backbone.table."
# A model with layers that a first stage lacks is built from its parent's weights and stage count.
_PARENT, _STAGES = "parent", "parent-stages"


def state_of(model: TrainedModel) -> Weights:
    """Returns the tensors from which `restored` makes the model again.

    They are its state, and any other buffer that `__init__` made. EWC's anchor is neither.
    """
    job, tensors, values = model.job, state(model), {}
    if isinstance(model, Learner):
        now, initial = dict(model.named_buffers()), model.initial_buffers
        tensors = {name: now.get(name, first) for name, first in initial.items()} | tensors
        values = _parent_if_needed(model)
    values |= {name: t.detach().cpu() for name, t in _without_table(model, tensors).items()}
    if job.vectors is not None:
        table, words = _table(model), np.arange(len(job.vectors))[None]
        values[VECTORS] = table.read(words)[0].cpu() if table else torch.tensor(job.vectors)
    return values


def stock_state(model: Learner, prefix: str) -> Weights:
    """Returns the state under `prefix`, named as it was before the method wrapped any layer."""
    own = {name: tensor for name, tensor in state(model).items() if name not in model.additions}
    return {
        name.removeprefix(prefix): tensor.detach().cpu()
        for name, tensor in (own | model.displaced).items()
        if name.startswith(prefix)
    }


def restored(
    job: Job, values: Weights, elsewhere: str | None = None, rows: Examples = NO_EXAMPLES
) -> TrainedModel:
    """Builds the job's model, by default without rows, and loads what `state_of` returned.

    Tensors whose names start with `elsewhere` need not be among the values, because the backbone
    loads them from its own files.
    """
    job = replace(job, vectors=values[VECTORS].numpy() if VECTORS in values else None)
    model = _untrained(job, rows=rows)
    loaded = {n: t for n, t in _tensors(model).items() if elsewhere and n.startswith(elsewhere)}
    own = {n: t for n, t in values.items() if n.split("/")[0] not in (VECTORS, _PARENT, _STAGES)}
    if _STAGES in values:
        parent = ParentStage(section(_PARENT, values), NO_EXAMPLES, int(values[_STAGES]))
        model, own = _untrained(job, parent), loaded | own
    if missing := _tensors(model).keys() - own.keys() - loaded.keys():
        raise KeyError(min(missing))
    if isinstance(model, Estimator):
        load(model, own, torch.device("cpu"))
        return model.eval()
    model.load_member(0, own)
    return model.to(job.runtime.device, job.runtime.dtype).eval()


def probabilities(model: TrainedModel, texts: Texts) -> np.ndarray:
    """Returns the model's probabilities, [texts, classes]."""
    if isinstance(model, Estimator):
        return model.probabilities(texts)
    return np.exp(model.evaluate(model.outputs, texts)[MAIN_OUTPUT][0])


def _parent_if_needed(model: Learner) -> Weights:
    """Returns the parent stage's weights if, without a parent, `__init__` makes other tensors.

    Only building it so can tell, and only a method that adds tensors of its own can differ.
    """
    job, parent = model.job, model.job.members[0].parent
    if not (parent and model.additions) or state(_untrained(job)).keys() == state(model).keys():
        return {}
    weights = parent.weights
    if _table(model):
        # With only the padding's row, the parent overwrites none of the trained vectors.
        weights = weights | {name: weights[name][:1] for name in (WORD_IDS, WORD_ROWS)}
    return prefixed(_PARENT, weights) | {_STAGES: torch.tensor(parent.stages)}


def _untrained(
    job: Job, parent: ParentStage | None = None, rows: Examples = NO_EXAMPLES
) -> TrainedModel:
    """Builds the job's model for prediction, without the rows that it was trained on."""
    method = job.members[0].method
    job = replace(job, train=rows, validation=rows, source_text=None, earlier=())
    unlabelled = None if method.access == "none" else rows.texts
    job = replace(job, members=(Member(method, 0, parent),), unlabelled=unlabelled)
    # A plug-in may average over no rows, into a buffer that is then overwritten.
    with np.errstate(all="ignore"):
        return method.build(job)


def _table(model: TrainedModel) -> WordTable | None:
    table = getattr(getattr(model, "backbone", None), "table", None)
    return table if isinstance(table, WordTable) else None


def _tensors(model: TrainedModel) -> Weights:
    return _without_table(model, {**dict(model.named_parameters()), **dict(model.named_buffers())})


def _without_table(model: TrainedModel, tensors: Weights) -> Weights:
    """Leaves out the word table's tensors, because `VECTORS` holds its rows."""
    has_table = _table(model) is not None
    return {name: t for name, t in tensors.items() if not (has_table and name.startswith(_TABLE))}
