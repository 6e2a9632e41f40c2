"""Settings of the architectures. The word-level defaults are the SDA paper's."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field

from dgsweep_trainers.settings import NEVER_KEYED, SWITCH, ArchitectureSettings

Size = Annotated[int, Field(ge=1, le=8192)]
Probability = Annotated[float, Field(ge=0, lt=1)]


class WordLevel(ArchitectureSettings):
    """An architecture over trainable word vectors."""

    gated = True
    # On a CPU, a few models share Python's overhead, which is a third of a small model's step.
    stack_limit: ClassVar[Mapping[str, int]] = {"cpu": 3, "cuda": 32}

    frozen_vectors: Annotated[bool, SWITCH] = False
    word_dropout: Annotated[Probability, SWITCH] = 0.0

    def weights(self, vector_size: int) -> int:
        """Returns roughly how many weights it has, besides the word vectors."""
        return 4 * vector_size**2

    def activations(self, vector_size: int, length: int) -> int:
        """Returns roughly how many numbers a step holds for each token of texts this long."""
        return 16 * vector_size


class CNN(WordLevel):
    name = "cnn"
    implementation = "dgsweep_trainers.architectures.word_level.cnn:CNN"
    version = 2

    filters: Size = 100
    min_width: int = Field(3, ge=1, le=16)
    widths: int = Field(3, ge=1, le=8)
    dropout: Probability = 0.5

    def weights(self, vector_size: int) -> int:
        return self._taps * vector_size

    def activations(self, vector_size: int, length: int) -> int:
        return 3 * (vector_size + self._taps)

    @property
    def _taps(self) -> int:
        return self.filters * sum(range(self.min_width, self.min_width + self.widths))


class LSTM(WordLevel):
    name = "lstm"
    implementation = "dgsweep_trainers.architectures.word_level.lstm:LSTM"
    version = 2
    train_defaults: ClassVar[Mapping[str, Any]] = {"epochs": 25, "batch_size": 15}

    hidden: Size = 100

    def weights(self, vector_size: int) -> int:
        return 8 * self.hidden * (vector_size + self.hidden)

    def activations(self, vector_size: int, length: int) -> int:
        return 4 * vector_size + 40 * self.hidden


class AttentionLSTM(LSTM):
    name = "alstm"
    implementation = "dgsweep_trainers.architectures.word_level.lstm:AttentionLSTM"
    train_defaults: ClassVar[Mapping[str, Any]] = {"batch_size": 35, "lr": 0.0081}

    attention: Size = 64


class Transformer(WordLevel):
    name = "te"
    implementation = "dgsweep_trainers.architectures.word_level.transformer:Transformer"
    version = 2
    train_defaults: ClassVar[Mapping[str, Any]] = {"batch_size": 35}
    token_cost = 1.2e6
    stack_limit: ClassVar[Mapping[str, int]] = {"cpu": 1, "cuda": 32}

    layers: int = Field(2, ge=1, le=48)
    heads: Size = 5
    feed_forward: Size = 256
    dropout: Probability = 0.1

    def check_vectors(self, size: int) -> None:
        if size % self.heads:
            raise ValueError(
                f"te's {self.heads} heads must divide the size of the word vectors, {size}; set its"
                " `heads`"
            )

    def weights(self, vector_size: int) -> int:
        return self.layers * vector_size * (4 * vector_size + 2 * self.feed_forward)

    def activations(self, vector_size: int, length: int) -> int:
        return self.layers * (14 * vector_size + 3 * self.feed_forward + 4 * self.heads * length)


class Encoder(ArchitectureSettings):
    """A Hugging Face text encoder, by hub name or folder. The defaults are the causal paper's."""

    name = "encoder"
    implementation = "dgsweep_trainers.architectures.encoder.network:Encoder"
    train_defaults: ClassVar[Mapping[str, Any]] = {
        "epochs": 5,
        "lr": 1e-5,
        "weight_decay": 0.0,
        "patience": None,
        "max_tokens": 256,
    }

    # The model is in the key by its commit or its files, and never by a path.
    model: Annotated[str, NEVER_KEYED] = Field("google-bert/bert-base-uncased", min_length=1)
    revision: Annotated[str | None, NEVER_KEYED] = None
    trust_remote_code: bool = False
    # "auto" is the first token if the tokenizer starts with a special one, and else the mean.
    pooling: Literal["auto", "cls", "mean"] = "auto"
    # None keeps the model's own rates.
    dropout: Probability | None = None
    attention_dropout: Probability | None = None
    activation_checkpointing: Annotated[bool, NEVER_KEYED] = False


ALL: tuple[type[ArchitectureSettings], ...] = (CNN, LSTM, AttentionLSTM, Transformer, Encoder)
