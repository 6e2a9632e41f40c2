"""A trained model apart from its training data: its state, and the model again from that state."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from dgsweep_trainers.architectures.word_level.word_table import WordTable
from dgsweep_trainers.estimator import Estimator
from dgsweep_trainers.examples import Examples, Texts
from dgsweep_trainers.job import Job, Member, ParentStage
from dgsweep_trainers.learner import MAIN_OUTPUT, Learner
from dgsweep_trainers.state.tensors import load, state
from dgsweep_trainers.state.weights import WORD_IDS, WORD_ROWS, Weights, prefixed, section

TrainedModel = Learner | Estimator
VECTORS = "vectors"
_TABLE = "backbone.table."
# What a model needs of its parent to be built, if it has layers that a first stage lacks.
_PARENT, _STAGES = "parent", "parent-stages"


def stand_in_examples(domains: Sequence[str], classes: int) -> Examples:
    """Enough for a method to build itself on: two one-word texts of each domain and class."""
    rows = np.arange(2 * len(domains) * classes)
    texts = Texts(np.ones(1, np.int32), np.zeros_like(rows), np.ones_like(rows))
    return Examples(texts, rows % classes, rows // (2 * classes))


def state_of(model: TrainedModel) -> Weights:
    """Its state and the other buffers that it predicts with, which EWC's anchor is not."""
    blank, values = _untrained(model.job), {}
    parent = model.job.members[0].parent
    if parent and state(blank).keys() != state(model).keys():
        weights = parent.weights
        if _table(model):
            # The padding's row alone, which leaves the trained vectors as they are.
            weights = weights | {name: weights[name][:1] for name in (WORD_IDS, WORD_ROWS)}
        values = prefixed(_PARENT, weights) | {_STAGES: torch.tensor(parent.stages)}
        blank = _untrained(model.job, values)
    wanted = _tensors(blank)
    own = {name: tensor for name, tensor in _tensors(model).items() if name in wanted}
    tensors = _without_table(model, wanted | own | state(model))
    values |= {name: tensor.detach().cpu() for name, tensor in tensors.items()}
    if (first := model.job.vectors) is not None:
        if table := _table(model):
            values[VECTORS] = table.read(np.arange(len(first))[None])[0].cpu()
        else:
            values[VECTORS] = torch.tensor(first)
    return values


def stock_state(model: Learner, prefix: str) -> Weights:
    """The state under `prefix`, as the backbone named it before the method added to it."""
    own = {name: tensor for name, tensor in state(model).items() if name not in model.additions}
    return {
        name.removeprefix(prefix): tensor.detach().cpu()
        for name, tensor in (own | model.displaced).items()
        if name.startswith(prefix)
    }


def restored(job: Job, values: Weights, elsewhere: str | None = None) -> TrainedModel:
    """The model loads the tensors whose names start with `elsewhere` by itself."""
    job = replace(job, vectors=values[VECTORS].numpy() if VECTORS in values else None)
    model = _untrained(job)
    loaded = {n: t for n, t in _tensors(model).items() if elsewhere and n.startswith(elsewhere)}
    own = {n: t for n, t in values.items() if n.split("/")[0] not in (VECTORS, _PARENT, _STAGES)}
    if _STAGES in values:
        model, own = _untrained(job, values), loaded | own
    if missing := _tensors(model).keys() - own.keys() - loaded.keys():
        raise KeyError(min(missing))
    if isinstance(model, Estimator):
        load(model, own, torch.device("cpu"))
        return model.eval()
    model.load_member(0, own)
    return model.to(job.runtime.device, job.runtime.dtype).eval()


def probabilities(model: TrainedModel, texts: Texts) -> np.ndarray:
    if isinstance(model, Estimator):
        return model.probabilities(texts)
    return np.exp(model.evaluate(model.outputs, texts)[MAIN_OUTPUT][0])


def _untrained(job: Job, values: Weights | None = None) -> TrainedModel:
    """A first stage, unless it is given values that hold a parent."""
    few, method = stand_in_examples(job.domains, job.classes), job.members[0].method
    parent = ParentStage(section(_PARENT, values), few, int(values[_STAGES])) if values else None
    members = (Member(method, seed=0, parent=parent),)
    bare = replace(job, members=members, train=few, validation=few, source_text=None, earlier=())
    return method.build(replace(bare, unlabelled=few.texts if method.access != "none" else None))


def _table(model: TrainedModel) -> WordTable | None:
    table = getattr(getattr(model, "backbone", None), "table", None)
    return table if isinstance(table, WordTable) else None


def _tensors(model: TrainedModel) -> Weights:
    return _without_table(model, {**dict(model.named_parameters()), **dict(model.named_buffers())})


def _without_table(model: TrainedModel, tensors: Weights) -> Weights:
    """The word table's rows are among the vectors."""
    has_table = _table(model) is not None
    return {name: t for name, t in tensors.items() if not (has_table and name.startswith(_TABLE))}
