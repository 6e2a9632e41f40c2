"""A trained model apart from its training data: its state, and the model again from that state."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from dgsweep_trainers.architectures.word_table import WordTable
from dgsweep_trainers.examples import Examples, Texts
from dgsweep_trainers.job import Job, Member
from dgsweep_trainers.learner import MAIN_OUTPUT, Learner
from dgsweep_trainers.solver import Solver
from dgsweep_trainers.weights import Weights

Model = Learner | Solver
VECTORS = "vectors"
_TABLE = "backbone.table."


def stand_in_examples(domains: Sequence[str], classes: int) -> Examples:
    """Enough for a method to build itself on: two one-word texts of each domain and class."""
    rows = np.arange(2 * len(domains) * classes)
    texts = Texts(np.ones(1, np.int32), np.zeros_like(rows), np.ones_like(rows))
    return Examples(texts, rows % classes, rows // (2 * classes))


def state_of(model: Model) -> Weights:
    """All that it predicts with. What only training needs, such as EWC's anchor, is left out."""
    tensors = _tensors(model)
    state = {name: tensors[name].detach().cpu() for name in _tensors(_untrained(model.job))}
    if (first := model.job.vectors) is not None:
        table = getattr(getattr(model, "backbone", None), "table", None)
        if isinstance(table, WordTable):
            state[VECTORS] = table.read(np.arange(len(first))[None])[0].cpu()
        else:
            state[VECTORS] = torch.tensor(first)
    return state


def restored(job: Job, state: Weights, elsewhere: str | None = None) -> Model:
    """The model loads the tensors whose names start with `elsewhere` by itself."""
    model = _untrained(replace(job, vectors=state[VECTORS].numpy() if VECTORS in state else None))
    for name, tensor in _tensors(model).items():
        if not (elsewhere and name.startswith(elsewhere)):
            tensor.data = state[name]
    on_device = isinstance(model, Learner)
    return (model.to(job.runtime.device, job.runtime.dtype) if on_device else model).eval()


def probabilities(model: Model, texts: Texts) -> np.ndarray:
    if isinstance(model, Solver):
        return model.probabilities(texts)
    return np.exp(model.evaluate(model.outputs, texts)[MAIN_OUTPUT][0])


def _untrained(job: Job) -> Model:
    few, method = stand_in_examples(job.domains, job.classes), job.members[0].method
    members = (Member(method, seed=0),)
    bare = replace(job, members=members, train=few, validation=few, source_text=None, earlier=())
    return method.build(replace(bare, unlabelled=few.texts if method.access != "none" else None))


def _tensors(model: Model) -> dict[str, Tensor]:
    """The word table's rows are among the vectors."""
    has_table = isinstance(getattr(getattr(model, "backbone", None), "table", None), WordTable)
    named = (*model.named_parameters(), *model.named_buffers())
    return {name: t for name, t in named if not (has_table and name.startswith(_TABLE))}
