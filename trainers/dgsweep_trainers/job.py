"""What a stack is given to train on, and what each of its members gives back."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

import numpy as np

from dgsweep_trainers.examples import Examples, Texts
from dgsweep_trainers.runtime import Runtime
from dgsweep_trainers.settings import ArchitectureSettings, MethodSettings, TrainSettings
from dgsweep_trainers.weights import Weights


class AnswerCache(Protocol):
    def read(self) -> dict[str, Any]: ...

    def add(self, answers: dict[str, Any]) -> None: ...


@dataclass(frozen=True)
class Inheritance:
    """What a later stage of a chain takes over from the one before."""

    weights: Weights
    train: Examples
    stages: int


@dataclass(frozen=True)
class Member:
    method: MethodSettings
    seed: int
    parent: Inheritance | None = None


@dataclass(frozen=True, kw_only=True)
class Job:
    """Everything a method may see. The target is absent unless the method declares access to it."""

    architecture: ArchitectureSettings
    settings: TrainSettings
    runtime: Runtime
    members: tuple[Member, ...]
    classes: int
    domains: tuple[str, ...]
    train: Examples
    validation: Examples
    # The number of word ids, and their first vectors, for an architecture that reads them.
    vocabulary: int = 0
    vectors: np.ndarray | None = None
    # Unlabelled text of the target, and of the sources.
    unlabelled: Texts | None = None
    source_text: Texts | None = None
    # For a method that replays them: the training rows of the chain's earlier stages.
    earlier: tuple[Examples, ...] = ()
    # For a language model: the classes' names, and what it has answered before.
    labels: tuple[str, ...] = ()
    answers: AnswerCache | None = None


@dataclass(frozen=True, kw_only=True)
class Request:
    """What to keep of one member. Its texts come without labels, and no method sees them train."""

    scored: Texts
    weights: bool = False
    # The methods of the stages that will start from those weights.
    child_methods: tuple[MethodSettings, ...] = ()
    # The trained model itself, of a stack of one.
    model: bool = False
    # Whose predictions to keep beside the best epoch's.
    epochs: Literal["none", "last", "all"] = "none"
    attention: Texts | None = None
    features: Texts | None = None


@dataclass(kw_only=True)
class Outcome:
    """One member's result. With an `error`, only the curve and the time mean anything."""

    curve: list[dict[str, float]] = field(default_factory=list)
    best_epoch: int = 0
    seconds: float = 0.0
    # The parts of `seconds` that the epochs and the final scoring took.
    phases: dict[str, float] = field(default_factory=dict)
    error: str | None = None
    probabilities: dict[str, np.ndarray] = field(default_factory=dict)
    weights: Weights | None = None
    model: Any = None
    attention: list[list[float]] | None = None
    features: Mapping[str, np.ndarray] = field(default_factory=dict)
    diagnostics: Mapping[str, float] = field(default_factory=dict)
