"""An exported model, loaded for prediction. It needs neither Ray nor the sweep's data."""

import json
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pydantic
import safetensors.torch

from dgsweep.datasets.models import Model
from dgsweep.datasets.own.cells import text_array
from dgsweep.datasets.own.columns import joined_text
from dgsweep.datasets.tokenizers import tokenise
from dgsweep.datasets.words import word_ids
from dgsweep.errors import DgsweepError, InputError
from dgsweep.planning.stage_data import texts_of
from dgsweep.serving.folder import (
    ENCODER,
    METADATA,
    READABLE_FORMATS,
    TENSORS,
    WORDS,
    ModelMetadata,
)
from dgsweep.sweeps.plugins import catalog_with
from dgsweep_trainers.architectures.settings import Encoder
from dgsweep_trainers.devices.runtime import Runtime, default_device
from dgsweep_trainers.examples import NO_EXAMPLES, PAD, Examples, Texts
from dgsweep_trainers.job import Job, Member
from dgsweep_trainers.plugin_files import plugins_of
from dgsweep_trainers.settings import TrainSettings
from dgsweep_trainers.trained import probabilities, restored


class Classifier:
    """An exported model. It computes in float32, so results do not depend on the machine."""

    def __init__(self, folder: str | os.PathLike[str], trust_code: bool = False) -> None:
        self._folder = Path(os.path.expanduser(folder)).absolute()
        if not (self._folder / METADATA).is_file():
            raise InputError(f"{folder} is not an exported model; `dgsweep export` makes one")
        try:
            self._load(trust_code)
        except (OSError, ValueError, KeyError, safetensors.SafetensorError) as error:
            reason = "see its " + METADATA if isinstance(error, pydantic.ValidationError) else error
            raise InputError(f"the model in {folder} is damaged ({reason})") from error

    def probabilities(self, texts: Iterable[str]) -> np.ndarray:
        """Returns [texts, labels]. The row of an empty or missing text is NaN."""
        if isinstance(texts, Mapping) or hasattr(texts, "columns"):
            raise InputError("expected a list of texts, such as one column of a table")
        cleaned = joined_text([text_array([texts] if isinstance(texts, str) else list(texts))])
        return self.of_cleaned(cleaned)

    def predict(self, texts: Iterable[str]) -> list[str | None]:
        """Returns each text's likeliest label, or None for an empty or missing text."""
        return self.likeliest(self.probabilities(texts))

    def likeliest(self, found: np.ndarray) -> list[str | None]:
        pairs = zip(found.argmax(axis=1).tolist(), np.isnan(found[:, 0]).tolist(), strict=True)
        return [None if is_blank else self.labels[best] for best, is_blank in pairs]

    def of_cleaned(self, texts: pa.Array) -> np.ndarray:
        """Returns the probabilities of texts that have been cleaned as the training data was."""
        found = np.full((len(texts), len(self.labels)), np.nan)
        if (has_text := pc.binary_length(texts).to_numpy() > 0).any():
            job, tokens = self._model.job, texts_of(self._tokenise(texts.filter(has_text)))
            tokens = tokens.truncated(job.settings.max_tokens)
            with explaining_plugin_errors(job):
                found[has_text] = probabilities(self._model, tokens)
                if np.isnan(found[has_text]).any():
                    raise DgsweepError("the model's probabilities are not numbers")
        return found

    def _load(self, trust_code: bool) -> None:
        values = json.loads((self._folder / METADATA).read_bytes())
        if isinstance(values, dict) and values.get("format", 1) not in READABLE_FORMATS:
            raise InputError(f"{self._folder} has model format {values['format']}; upgrade dgsweep")
        metadata = ModelMetadata.model_validate(values)
        if (metadata.plugins or metadata.architecture.get("trust_remote_code")) and not trust_code:
            raise InputError(
                f"{self._folder} comes with Python code of its own. If you trust where it came"
                " from, allow that with --trust-code."
            )
        self.labels, self.text_columns = metadata.labels, metadata.text_columns
        plugins = [str(self._folder / name) for name in metadata.plugins]
        catalog = catalog_with(plugins, is_shipped=True)
        method = catalog.methods[metadata.method.pop("name")](**metadata.method)
        name = metadata.architecture.pop("name")
        architecture = (method.network or catalog.architectures[name])(**metadata.architecture)
        settings, vocabulary = TrainSettings(**metadata.train), 0
        self._tokenise: Callable[[pa.Array], pa.Array]
        if isinstance(architecture, Encoder):
            architecture = architecture.model_copy(update={"model": str(self._folder)})
            tokenizer = Model(architecture.model, None, architecture.trust_remote_code).tokenizer
            limit = settings.max_tokens
            self._tokenise = lambda texts: tokenise(tokenizer, texts, limit).combine_chunks()
        else:
            words = json.loads((self._folder / WORDS).read_bytes())
            numbers, vocabulary = {word: number for number, word in enumerate(words)}, len(words)
            self._tokenise = partial(word_ids, number=lambda word: numbers.get(word, PAD))
        job = Job(
            architecture=architecture,
            settings=settings,
            runtime=Runtime.choose(default_device(), "float32"),
            members=(Member(method.at_stage(metadata.stage), seed=0),),
            classes=len(metadata.labels),
            domains=tuple(metadata.domains),
            vocabulary=vocabulary,
        )
        state = safetensors.torch.load((self._folder / TENSORS).read_bytes())
        elsewhere = ENCODER if isinstance(architecture, Encoder) else None
        rows = _placeholder_rows(job) if metadata.format == 1 and plugins else NO_EXAMPLES
        with explaining_plugin_errors(job):
            self._model = restored(job, state, elsewhere, rows)


def _placeholder_rows(job: Job) -> Examples:
    """Returns two texts of each domain and class, on which a plug-in of format 1 may depend."""
    rows = np.arange(2 * len(job.domains) * job.classes)
    texts = Texts(np.ones(1, np.int32), np.zeros_like(rows), np.ones_like(rows))
    return Examples(texts, rows % job.classes, rows // (2 * job.classes))


@contextmanager
def explaining_plugin_errors(job: Job) -> Iterator[None]:
    """Explains the failure of a plug-in that needs its training data in order to predict."""
    try:
        yield
    except Exception as error:
        if not plugins_of(job.members[0].method, job.architecture):
            raise
        raise InputError(
            f"the plug-in's model failed without its training data ({error!r}). For prediction,"
            " `job.train` is empty and `before_training` is not called: read the rows in"
            " `before_training`, and keep what prediction needs in buffers."
        ) from error
