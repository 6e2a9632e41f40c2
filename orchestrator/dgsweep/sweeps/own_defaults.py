"""The defaults of a sweep over a user's own data, which depend on that data."""

import math
from typing import Any

from dgsweep.datasets.models import ENGLISH, MULTILINGUAL
from dgsweep.datasets.own.traits import Traits
from dgsweep.datasets.vectors import GLOVE
from dgsweep_trainers.architectures.settings import Encoder
from dgsweep_trainers.settings import ArchitectureSettings, MethodSettings

OWN_COMPONENTS = {"architectures": ["encoder"], "methods": ["tfidf", "erm"]}
TOKENS_PER_WORD = 1.4
TRAINING_SHARE = 0.64
_MOST_SOURCES_PERMUTED, _ORDERINGS_SAMPLED = 4, 12
_MOST_TOKENS = 512
_TEXTS_PER_STEP = 32
# Fine-tuning needs about this many steps, however small the data.
_STEPS, _LEAST_EPOCHS, _MOST_EPOCHS = 200, 3, 10


def sweep_defaults(traits: Traits, sources: int) -> dict[str, Any]:
    is_many = sources > _MOST_SOURCES_PERMUTED
    return OWN_COMPONENTS | {
        "orderings": {"sample": _ORDERINGS_SAMPLED} if is_many else "all",
        "vectors": GLOVE if traits.is_english else "random",
        "metric": "macro-f1" if traits.is_imbalanced else "accuracy",
    }


def default_model(traits: Traits) -> str:
    return ENGLISH if traits.is_english else MULTILINGUAL


def encoder_tokens(traits: Traits) -> int:
    return min(16 * math.ceil((TOKENS_PER_WORD * traits.words + 8) / 16), _MOST_TOKENS)


def train_defaults(
    traits: Traits, architecture: type[ArchitectureSettings], method: type[MethodSettings]
) -> dict[str, Any]:
    defaults: dict[str, Any] = {"class_weights": traits.is_imbalanced}
    if not method.takes_steps:
        return defaults
    sources = len(traits.sizes) - 1
    if method.batches_per_source:
        defaults["batch_size"] = min(16, max(2, _TEXTS_PER_STEP // sources))
    if not issubclass(architecture, Encoder):
        return defaults | {"max_tokens": min(traits.words, _MOST_TOKENS)}
    rows = TRAINING_SHARE * sum(traits.sizes.values()) * sources / len(traits.sizes)
    epochs = min(max(math.ceil(_STEPS * _TEXTS_PER_STEP / rows), _LEAST_EPOCHS), _MOST_EPOCHS)
    return defaults | {"max_tokens": encoder_tokens(traits), "lr": 5e-5, "epochs": epochs}
