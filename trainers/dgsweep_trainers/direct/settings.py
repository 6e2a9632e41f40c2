"""Settings of the methods without gradient steps."""

import re
from collections.abc import Mapping
from typing import Any, ClassVar

from pydantic import Field, field_validator

from dgsweep_trainers.settings import MethodSettings, OwnNetwork, Range, Space

KEY_VARIABLE = "OPENAI_API_KEY"


class WholeTexts(OwnNetwork):
    reads = "words"
    token_cost = 1
    train_defaults: ClassVar[Mapping[str, Any]] = {"max_tokens": 8192, "epochs": 1}


class TfIdf(MethodSettings):
    """Logistic regression on the TF-IDF weights of word n-grams."""

    name = "tfidf"
    implementation = "dgsweep_trainers.direct.tfidf:TfIdf"
    course = "pooled"
    network = WholeTexts
    takes_steps = False
    baselines = ()
    search_space: ClassVar[Space] = {"c": Range(0.1, 1000), "ngrams": (1, 2, 3)}

    # The inverse of the L2 penalty's weight, as in scikit-learn.
    c: float = Field(10.0, gt=0)
    ngrams: int = Field(2, ge=1, le=3)
    features: int = Field(500_000, ge=1, le=20_000_000)

    def is_seeded(self) -> bool:
        return False


class Prompted(OwnNetwork):
    reads = "text"
    train_defaults: ClassVar[Mapping[str, Any]] = {"epochs": 1}


class LLM(MethodSettings):
    """Asks a language model: a local one from Hugging Face, or the one behind `url`."""

    name = "llm"
    implementation = "dgsweep_trainers.direct.llm:LLM"
    course = "pooled"
    network = Prompted
    takes_steps = False
    scores_target_only = True

    model: str = Field("google/flan-t5-base", min_length=1)
    revision: str | None = None
    url: str | None = None
    shots: int = Field(0, ge=0, le=200)
    instruction: str = "Classify each text as {labels}. Answer with the class alone."
    max_characters: int = Field(2000, ge=16, le=100_000)
    # None leaves either to the endpoint, as reasoning models need.
    temperature: float | None = Field(0.0, ge=0)
    answer_tokens: int | None = Field(32, ge=1)
    concurrency: int = Field(4, ge=1, le=256)
    timeout: float = Field(60.0, gt=0)
    retries: int = Field(6, ge=0, le=100)
    max_requests: int = Field(50_000, ge=1)

    @field_validator("url")
    @classmethod
    def _holds_no_key(cls, url: str | None) -> str | None:
        if url is not None and not re.fullmatch(r"https?://[^\s/@?#]+(/[^\s?#]*)?", url):
            raise ValueError(
                "should be like https://HOST/v1, with no password or query: settings are stored,"
                f" so a key goes in {KEY_VARIABLE}"
            )
        return url

    def is_seeded(self) -> bool:
        return self.shots > 0

    def content(self) -> dict[str, Any]:
        return self.answerer() | self.model_dump(include={"shots", "instruction", "max_characters"})

    def answerer(self) -> dict[str, Any]:
        """What an answer depends on besides its prompt. A local model goes by its files."""
        remote = {"url", "model", "temperature", "answer_tokens"}
        return self.model_dump(include=remote) if self.url else {}

    def check(self) -> None:
        if self.url and "model" not in self.model_fields_set:
            raise ValueError("with a `url`, it needs the name of the endpoint's `model`")


ALL: tuple[type[MethodSettings], ...] = (TfIdf, LLM)
