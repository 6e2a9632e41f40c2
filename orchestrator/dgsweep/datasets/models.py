"""Hugging Face encoders: found, pinned to a revision and checked before anything trains."""

import errno
import hashlib
import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import pyarrow as pa

from dgsweep.datasets.cache import cached_table, file_digests
from dgsweep.datasets.dataset import Dataset
from dgsweep.datasets.downloads import Download
from dgsweep.datasets.tokenizers import share_kept, tokenise
from dgsweep.errors import InputError
from dgsweep.hashing import digest, file_sha256
from dgsweep_trainers.architectures.settings import Encoder
from dgsweep_trainers.model_files import (
    SMALL_FILES,
    WEIGHTS,
    folder_at_hand,
    model_folder,
    weight_files,
)

# Small enough for a laptop.
ENGLISH = "sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
_TEXTS_SAMPLED = 100
_CHARACTERS_SAMPLED = 1000


@dataclass(frozen=True)
class ModelFacts:
    max_tokens: int
    special_tokens: int
    starts_with_special_token: bool
    parameters: int
    layers: int
    width: int
    heads: int


class Model:
    """A model in a folder or on the hub. One in the Hugging Face cache needs no request."""

    def __init__(self, name: str, revision: str | None, trust_remote_code: bool) -> None:
        self._asked = Encoder(model=name, revision=revision, trust_remote_code=trust_remote_code)
        self.name, self._is_local = name, Path(name).is_dir()

    @cached_property
    def needs_network(self) -> bool:
        try:
            return folder_at_hand(self.name, self._asked.revision) is None
        except ValueError as error:
            raise InputError(f"the model {self.name} is neither a folder nor a hub name") from error

    def download(self) -> Download:
        return Download(self.name, f"https://huggingface.co/{self.name}", bytes=0)

    @cached_property
    def folder(self) -> Path:
        try:
            folder = model_folder(self.name, self._asked.revision)
        # The hub's errors share no base class: some are its HTTP library's own.
        except Exception as error:
            if not self.needs_network or getattr(error, "errno", None) == errno.ENOSPC:
                raise
            raise InputError(
                f"cannot get the model {self.name!r} ({type(error).__name__}). Check the network,"
                " and its name and revision on huggingface.co, or give a folder that holds it."
            ) from error
        if not (folder / "config.json").is_file():
            raise InputError(f"{self.name} is not a Hugging Face model: it has no config.json")
        if not weight_files(folder):
            raise InputError(f"{self.name} has no weights: expected {' or '.join(WEIGHTS)}")
        return folder

    @cached_property
    def identity(self) -> str:
        """The commit of a hub model, or a hash of a folder's files."""
        small = (path for pattern in SMALL_FILES for path in self.folder.glob(pattern))
        files = sorted([*small, *weight_files(self.folder)])

        def hashes() -> pa.Table:
            found = {path: file_sha256(path) for path in files}
            if not self._is_local:
                self._check_download(found)
            return pa.table({"file": [f"{path.name} {sha256}" for path, sha256 in found.items()]})

        name = digest("model files", list(map(str, files)))
        listing = cached_table(name, hashes, file_digests(files))["file"].to_pylist()
        return digest(listing) if self._is_local else f"{self.name}@{self.folder.name}"

    def _check_download(self, sha256s: dict[Path, str]) -> None:
        """Refuses a cached file whose content does not match its name.

        The hub's cache links each file to one named by its SHA-256, or by its hash in Git.
        """
        for path, sha256 in sha256s.items():
            expected = path.resolve().name
            if not path.is_symlink() or expected == sha256:
                continue
            if len(expected) == len(sha256) or (
                len(expected) == 40 and expected != _git_hash(path)
            ):
                raise InputError(
                    f"{path.name} of {self.name} has changed since it was downloaded. Delete"
                    f" {self.folder.parents[1]}, and the model is downloaded again."
                )

    def pinned(self, settings: Encoder) -> Encoder:
        """The settings with nothing left for a worker to decide."""
        pooling = settings.pooling
        if pooling == "auto":
            pooling = "cls" if self.facts.starts_with_special_token else "mean"
        return settings.model_copy(update={"pooling": pooling, "revision": self.commit})

    @property
    def commit(self) -> str | None:
        return None if self._is_local else self.folder.name

    @property
    def bytes(self) -> int:
        return sum(path.stat().st_size for path in weight_files(self.folder))

    def check_it_writes(self) -> None:
        """Refuses an encoder, which would load as a language model with a random head."""
        try:
            config = json.loads((self.folder / "config.json").read_bytes())
        except ValueError as error:
            raise InputError(f"cannot read the configuration of {self.name}: {error}") from error
        [kind, *_] = config.get("architectures") or [f"{config.get('model_type')} model"]
        if not kind.endswith(("CausalLM", "LMHeadModel", "ConditionalGeneration")):
            raise InputError(f"{self.name} is a {kind}, and llm needs a model that writes text")

    @cached_property
    def facts(self) -> ModelFacts:
        name = digest("model facts", self.identity, self._asked.trust_remote_code)
        table = cached_table(name, lambda: pa.Table.from_pylist([vars(self._inspect())]))
        return ModelFacts(**table.to_pylist()[0])

    def check_length(self, max_tokens: int) -> None:
        if not self.facts.special_tokens < max_tokens <= self.facts.max_tokens:
            raise InputError(
                f"train.max_tokens is {max_tokens}, and {self.name} takes from"
                f" {self.facts.special_tokens + 1} to {self.facts.max_tokens} tokens"
            )

    def tokens(self, dataset: Dataset, max_tokens: int) -> pa.Table:
        name = digest("model tokens", self.identity, dataset.fingerprint, max_tokens)
        return cached_table(
            name, lambda: pa.table({"tokens": tokenise(self.tokenizer, dataset.texts, max_tokens)})
        )

    def coverage(self, dataset: Dataset) -> list[float]:
        """For each domain, the share of its letters that the tokenizer knows."""

        def measure() -> pa.Table:
            samples = (
                dataset.corpus.sample(n, _TEXTS_SAMPLED) for n in range(len(dataset.domains))
            )
            starts = ([text[:_CHARACTERS_SAMPLED] for text in texts] for texts in samples)
            return pa.table({"share": [share_kept(self.tokenizer, texts) for texts in starts]})

        name = digest("model coverage", self.identity, dataset.fingerprint)
        return cached_table(name, measure)["share"].to_pylist()

    @cached_property
    def tokenizer(self) -> Any:
        return self._load("AutoTokenizer")

    def _load(self, kind: str) -> Any:
        import transformers

        transformers.logging.set_verbosity_error()
        trust = self._asked.trust_remote_code
        try:
            return getattr(transformers, kind).from_pretrained(self.folder, trust_remote_code=trust)
        except Exception as error:
            if "trust_remote_code" in str(error):
                raise InputError(
                    f"{self.name} comes with code of its own, which dgsweep runs only if the"
                    " architecture has `trust_remote_code: true`"
                ) from error
            part = "tokenizer" if kind == "AutoTokenizer" else "configuration"
            reason = str(error).strip().partition("\n")[0]
            raise InputError(f"cannot read the {part} of {self.name}: {reason}") from error

    def _inspect(self) -> ModelFacts:
        from dgsweep_trainers.architectures.encoder.pretrained import (
            is_text_encoder,
            load_model,
            positions,
        )

        config, tokenizer = self._load("AutoConfig"), self.tokenizer
        # Without its files, transformers builds a tokenizer of special tokens alone.
        if len(tokenizer) - len(tokenizer.get_added_vocab()) < 10:
            raise InputError(
                f"{self.name} has no tokenizer files, so every word would be unknown; add its"
                " tokenizer.json or vocabulary"
            )
        try:
            model = load_model(self._asked.model_copy(update={"model": str(self.folder)}))
        except Exception as error:
            raise InputError(f"cannot load the weights of {self.name}: {error}") from error
        if not is_text_encoder(model):
            raise InputError(f"{self.name} is a {config.model_type} model, not a text encoder")
        rows = model.get_input_embeddings().weight.shape[0]
        if len(tokenizer) > rows:
            raise InputError(
                f"the tokenizer of {self.name} has {len(tokenizer):,} tokens, and the model only"
                f" {rows:,}"
            )
        return ModelFacts(
            max_tokens=positions(model) or min(tokenizer.model_max_length, 2**20),
            special_tokens=tokenizer.num_special_tokens_to_add(),
            starts_with_special_token=tokenizer("a")["input_ids"][0] in tokenizer.all_special_ids,
            parameters=sum(parameter.numel() for parameter in model.parameters()),
            layers=config.num_hidden_layers,
            width=config.hidden_size,
            heads=getattr(config, "num_attention_heads", 0),
        )


def _git_hash(path: Path) -> str:
    content = path.read_bytes()
    return hashlib.sha1(b"blob %d\0%b" % (len(content), content)).hexdigest()
