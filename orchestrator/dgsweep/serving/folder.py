"""The files of an exported model. docs/export.md describes them."""

from typing import Any

from pydantic import BaseModel

from dgsweep.outputs import MODEL_MARKER

MODEL_FORMAT, READABLE_FORMATS = 2, (1, 2)
METADATA, TENSORS, WORDS, CARD = MODEL_MARKER, "dgsweep.safetensors", "words.json", "README.md"
PLUGINS = "plugins"
# The tensors under this name are in the Hugging Face model beside the others.
ENCODER = "backbone.model."


class ModelMetadata(BaseModel):
    format: int = MODEL_FORMAT
    labels: list[str]
    text_columns: list[str]
    # As a sweep file gives them, each with its `name`.
    architecture: dict[str, Any]
    method: dict[str, Any]
    train: dict[str, Any]
    # The domains of the last stage, and its place in the chain.
    domains: list[str]
    stage: int
    plugins: list[str]
