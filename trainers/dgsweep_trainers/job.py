"""What a stack is given to train on, and what each of its members returns."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

import numpy as np

from dgsweep_trainers.devices.runtime import Runtime
from dgsweep_trainers.examples import NO_EXAMPLES, Examples, Texts
from dgsweep_trainers.settings import ArchitectureSettings, MethodSettings, TrainSettings
from dgsweep_trainers.state.weights import Weights


class AnswerCache(Protocol):
    """A language model's earlier answers, by the key of their prompt."""

    def read(self) -> dict[str, Any]: ...

    def add(self, answers: dict[str, Any]) -> None: ...


@dataclass(frozen=True)
class ParentStage:
    """The previous stage of a chain.

    Attributes:
        weights: What its `Learner.export` returned, on the CPU. Do not write to these tensors.
        train: Its training rows.
        stages: How many stages the chain has had so far, that one included.
    """

    weights: Weights
    train: Examples
    stages: int


@dataclass(frozen=True)
class Member:
    """One of the stages that train together in a stack.

    Attributes:
        method: Its method's settings.
        seed: The seed of its weights, batches and dropout.
        parent: The stage that it continues, or None if it is the first of its chain.
    """

    method: MethodSettings
    seed: int
    parent: ParentStage | None = None


@dataclass(frozen=True, kw_only=True)
class Job:
    """Everything that a method may see. It never holds the target's labels.

    Attributes:
        architecture: The architecture's settings.
        settings: The stage's `train` settings, such as `batch_size`, `epochs` and `lr`.
        runtime: Its `device` and `dtype`. `runtime.tensor(array)` moves a NumPy array there.
        members: The stages of the stack. There is one unless the method is `stackable`.
        classes: The number of classes.
        domains: The names of the domains that this stage trains on.
        train: The training rows of those domains, [rows]. A job for prediction has none.
        validation: Their validation rows, [rows], which choose the best epoch.
        vocabulary: The number of word ids, for an architecture that reads words.
        vectors: The initial word vectors, [vocabulary, size], for one that reads those.
        unlabelled: The target's text, [rows], if the method declares `access`.
        source_text: The sources' unlabelled text, [rows], if it declares `reads_source_text`.
        earlier: The training rows of each earlier stage, if it declares `replays`.
        labels: The names of the classes, for a method that prompts a language model.
        answers: That model's earlier answers.
    """

    architecture: ArchitectureSettings
    settings: TrainSettings
    runtime: Runtime
    members: tuple[Member, ...]
    classes: int
    domains: tuple[str, ...]
    train: Examples = NO_EXAMPLES
    validation: Examples = NO_EXAMPLES
    vocabulary: int = 0
    vectors: np.ndarray | None = None
    unlabelled: Texts | None = None
    source_text: Texts | None = None
    earlier: tuple[Examples, ...] = ()
    labels: tuple[str, ...] = ()
    answers: AnswerCache | None = None


@dataclass(frozen=True, kw_only=True)
class Request:
    """What to keep of one member. The texts have no labels, and are used only after training.

    Attributes:
        scored: The texts to predict.
        weights: Whether to keep the weights, for later stages.
        child_methods: The methods of the stages that will start from those weights.
        model: Whether to return the trained model itself. The stack must have one member.
        epochs: The epochs whose predictions to keep beside the best epoch's.
        attention: The texts whose attention weights to keep.
        features: The texts whose representations to keep.
    """

    scored: Texts
    weights: bool = False
    child_methods: tuple[MethodSettings, ...] = ()
    model: bool = False
    epochs: Literal["none", "last", "all"] = "none"
    attention: Texts | None = None
    features: Texts | None = None


@dataclass(kw_only=True)
class Outcome:
    """One member's result. If it has an `error`, only the curve and the time are meaningful."""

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
