"""Settings of the methods without gradient steps."""

from collections.abc import Mapping
from typing import Any, ClassVar

from pydantic import Field

from dgsweep_trainers.settings import MethodSettings, OwnNetwork, Range, Space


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


ALL: tuple[type[MethodSettings], ...] = (TfIdf,)
