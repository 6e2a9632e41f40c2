"""Settings of the methods without gradient steps."""

import re
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, ClassVar

from pydantic import Field, field_validator

from dgsweep_trainers.direct.prompts import instruction_for, prompt_key, prompts
from dgsweep_trainers.examples import Examples, Texts
from dgsweep_trainers.settings import (
    NEVER_KEYED,
    KeyedIf,
    MethodSettings,
    OwnNetwork,
    PromptingMethod,
    Range,
    Space,
)

KEY_VARIABLE = "OPENAI_API_KEY"
_FOR_AN_ENDPOINT = KeyedIf(lambda settings: settings.url)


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
    baselines, is_floor = (), True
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


class LLM(PromptingMethod):
    """Asks a language model: a local one from Hugging Face, or the one behind `url`."""

    name = "llm"
    implementation = "dgsweep_trainers.direct.llm:LLM"
    course = "pooled"
    network = Prompted
    key_variable = KEY_VARIABLE

    model: Annotated[str, _FOR_AN_ENDPOINT] = Field("google/flan-t5-base", min_length=1)
    shots: int = Field(0, ge=0, le=200)
    instruction: str = "Classify each text as {labels}. Answer with the class alone."
    max_characters: int = Field(2000, ge=16, le=100_000)
    # None leaves either to the endpoint, as reasoning models need.
    temperature: Annotated[float | None, _FOR_AN_ENDPOINT] = Field(0.0, ge=0)
    answer_tokens: Annotated[int | None, _FOR_AN_ENDPOINT] = Field(32, ge=1)
    concurrency: Annotated[int, NEVER_KEYED] = Field(4, ge=1, le=256)
    timeout: Annotated[float, NEVER_KEYED] = Field(60.0, gt=0)
    retries: Annotated[int, NEVER_KEYED] = Field(6, ge=0, le=100)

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

    def answerer(self) -> dict[str, Any]:
        in_the_prompt = ("shots", "instruction", "max_characters")
        return {name: value for name, value in self.keyed().items() if name not in in_the_prompt}

    def prompt_keys(
        self, labels: Sequence[str], train: Examples, texts: Texts, seed: int
    ) -> set[str]:
        return set(map(prompt_key, prompts(self, labels, train, texts, seed)))

    def describe_prompt(self, labels: Sequence[str]) -> str:
        examples = "1 example" if self.shots == 1 else f"{self.shots} examples"
        return f"with {examples}, told: “{instruction_for(self.instruction, labels)}”"

    def check(self) -> None:
        if self.url and "model" not in self.model_fields_set:
            raise ValueError("with a `url`, it needs the name of the endpoint's `model`")


ALL: tuple[type[MethodSettings], ...] = (TfIdf, LLM)
