"""Writes a trained model's files."""

import json
from pathlib import Path
from typing import Any, cast

import pyarrow as pa
import safetensors.torch
import torch
from torch import nn

from dgsweep.datasets.inputs import VOCABULARY
from dgsweep.datasets.vectors import matrix_of
from dgsweep.datasets.words import split_words
from dgsweep.serving.classifier import explaining_plugin_errors
from dgsweep.serving.folder import ENCODER, METADATA, PLUGINS, TENSORS, WORDS, ModelMetadata
from dgsweep.serving.training import Trained
from dgsweep_trainers.architectures.settings import Encoder, WordLevel
from dgsweep_trainers.learner import Learner
from dgsweep_trainers.plugin_files import plugins_of
from dgsweep_trainers.plugin_loader import write_sources
from dgsweep_trainers.settings import Component
from dgsweep_trainers.state.weights import Weights
from dgsweep_trainers.trained import VECTORS, state_of, stock_state

# New text has words that the data lacks, and the commonest of them keep their pretrained vectors.
_FURTHER_WORDS = 50_000


def save_model(trained: Trained, folder: Path) -> bool:
    """Writes the model's files, and returns whether transformers.pipeline can load them."""
    model, recipe = trained.model, trained.last.recipe
    with explaining_plugin_errors(model.job):
        state, is_stock = state_of(model), False
    if isinstance(recipe.architecture, Encoder):
        is_stock = _save_encoder(trained, folder)
        added = cast(Learner, model).additions
        state = {n: value for n, value in state.items() if n in added or not n.startswith(ENCODER)}
    else:
        words = trained.inputs.table(VOCABULARY)["word"].to_pylist()
        if isinstance(recipe.architecture, WordLevel):
            words += _add_further_words(trained, words, state)
        (folder / WORDS).write_text(json.dumps(words))
    tensors = {name: value.contiguous().clone() for name, value in state.items()}
    (folder / TENSORS).write_bytes(safetensors.torch.save(tensors))
    (folder / METADATA).write_text(_metadata(trained, folder).model_dump_json(indent=2), "utf-8")
    return is_stock


def _metadata(trained: Trained, folder: Path) -> ModelMetadata:
    recipe, dataset = trained.last.recipe, trained.inputs.dataset
    method = trained.method
    plugins = plugins_of(recipe.architecture, method)
    names = [f"{PLUGINS}/{at}/{plugin.file_name}" for at, plugin in enumerate(plugins)]
    for main, plugin in zip(names, plugins, strict=True):
        write_sources((folder / main).parent, plugin.files)

    def described(component: Component) -> dict[str, object]:
        # The encoder is the folder itself, wherever that is moved to.
        elsewhere = {"model", "revision"} if isinstance(component, Encoder) else set()
        return {"name": component.name} | component.model_dump(exclude=elsewhere)

    text = dataset.corpus.columns.get("text", [])
    return ModelMetadata(
        labels=list(dataset.labels),
        text_columns=[text] if isinstance(text, str) else text,
        architecture=described(recipe.architecture),
        method=described(method),
        train=recipe.train.model_dump(),
        domains=list(trained.last.domains),
        stage=trained.last.depth,
        plugins=names,
    )


def _add_further_words(trained: Trained, words: list[str], state: Weights) -> list[str]:
    vectors, known = trained.inputs.vectors, set(words)
    common = dict.fromkeys(vectors.first_words(_FURTHER_WORDS))
    further = [word for word in common if word not in known and split_words(word) == [word]]
    if further:
        rows = torch.tensor(matrix_of(vectors.table(pa.array(further))))
        state[VECTORS] = torch.cat([state[VECTORS], rows.to(state[VECTORS])])
    return further


def _save_encoder(trained: Trained, folder: Path) -> bool:
    from dgsweep_trainers.architectures.encoder.pipeline import stock_classifier

    model, recipe = trained.model.cpu(), trained.last.recipe
    assert isinstance(model, Learner) and isinstance(recipe.architecture, Encoder)
    encoder: Any = model.backbone.model
    stock = None
    is_plain = all(getattr(type(model), n) is getattr(Learner, n) for n in ("outputs", "forward"))
    is_float32 = model.job.runtime.dtype == torch.float32
    if is_plain and is_float32 and not model.additions and recipe.architecture.pooling == "cls":
        labels = trained.inputs.dataset.labels
        stock = stock_classifier(encoder, cast(nn.Linear, model.head), labels)
    tensors = stock_state(model, ENCODER) if model.additions else None
    (stock or encoder).save_pretrained(folder, state_dict=tensors)
    tokenizer = trained.inputs.model(recipe.architecture).tokenizer
    tokenizer.model_max_length = recipe.train.max_tokens
    tokenizer.init_kwargs |= {"split_special_tokens": True, "truncation_side": "right"}
    tokenizer.split_special_tokens = True
    tokenizer.save_pretrained(folder)
    return stock is not None
