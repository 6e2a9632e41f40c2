"""Base classes of all settings. They import no torch, so that planning starts at once."""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Annotated, Any, ClassVar, Literal, SupportsIndex

from pydantic import BaseModel, ConfigDict, Field

from dgsweep_trainers.examples import Examples, Texts
from dgsweep_trainers.metrics import METRICS
from dgsweep_trainers.plugin_files import plugin_of, unpickled
from dgsweep_trainers.protocols import PROTOCOLS, TrainingProtocol

Access = Literal["none", "unlabelled", "labelled"]
# What an architecture is given: word ids with or without their vectors, or the bytes of the texts.
Reads = Literal["vectors", "words", "text"]
# The architecture of the trials whose method brings its own.
OWN = "own"


@dataclass(frozen=True)
class Range:
    """The interval from which random search draws a setting.

    Attributes:
        low: The least value. It must be above 0 on the log scale.
        high: The greatest value.
        scale: "log" draws log-uniformly, "linear" uniformly, and "integer" whole numbers uniformly.
    """

    low: float
    high: float
    scale: Literal["log", "linear", "integer"] = "log"


# The ranges or choices that random search tries, by setting.
Space = Mapping[str, Range | tuple[Any, ...]]


@dataclass(frozen=True)
class KeyedIf:
    """Marks a setting that is in a stage's key only while this test of the settings holds.

    Without a test, it is there whenever it differs from its default. So a new feature that is off
    by default changes no existing key.
    """

    is_on: Callable[[Any], object] | None = None


SWITCH, NEVER_KEYED = KeyedIf(), KeyedIf(lambda _: False)


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    def keyed(self) -> dict[str, Any]:
        """Returns the settings that go into a stage's key."""
        off = {
            name
            for name, field in type(self).model_fields.items()
            for mark in field.metadata
            if isinstance(mark, KeyedIf)
            and not (mark.is_on(self) if mark.is_on else getattr(self, name) != field.default)
        }
        return self.model_dump(exclude=off)


class TrainSettings(Settings):
    """How one stage is optimised. Architectures, methods and the sweep override these in turn."""

    epochs: int = Field(30, ge=1, le=10_000)
    batch_size: int = Field(16, ge=1, le=65_536)
    lr: float = Field(0.001, gt=0)
    weight_decay: float = Field(0.01, ge=0)
    optimizer: Literal["adamw", "sgd", "rmsprop", "adagrad"] = "adamw"
    schedule: Literal["constant", "plateau"] = "constant"
    clip: float | None = Field(None, gt=0)
    patience: int | None = Field(10, ge=1)
    monitor: Literal["loss", *METRICS] = "loss"  # type: ignore[valid-type]
    max_tokens: int = Field(40, ge=1, le=8192)
    precision: Literal["auto", "bfloat16", "float32", "float64"] = "auto"
    class_weights: Annotated[bool, SWITCH] = False
    averaging: Annotated[Literal["none", "ema", "swad"], SWITCH] = "none"
    ema_decay: Annotated[float, KeyedIf(lambda s: s.averaging == "ema")] = Field(0.99, ge=0, lt=1)
    head_epochs: Annotated[int, SWITCH] = Field(0, ge=0, le=1000)
    head_lr: Annotated[float, KeyedIf(lambda s: s.head_epochs)] = Field(0.003, gt=0)

    @property
    def is_stackable(self) -> bool:
        return self.schedule == "constant" and self.averaging == "none"


class Component(Settings):
    """The settings of an architecture or a method, and what the planner must know about it.

    Annotated attributes are pydantic fields, which a sweep can set and search. The class attributes
    below are assigned without an annotation.

    Attributes:
        name: Its name in a sweep file.
        implementation: The class that is built with the `Job`, or its path as "module:Class". A
            path lets planning run without importing torch.
        version: Part of every stage's key. Raise it when a change alters the component's numbers.
        train_defaults: Its own defaults for the sweep's `train` settings.
    """

    name: ClassVar[str]
    implementation: ClassVar[str | Callable[..., Any]]
    version: ClassVar[int] = 1
    train_defaults: ClassVar[Mapping[str, Any]] = {}

    def build(self, *arguments: Any) -> Any:
        """Returns `implementation(*arguments)`."""
        code = type(self).implementation
        return (resolve_name(code) if isinstance(code, str) else code)(*arguments)

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        if plugin := plugin_of(type(self)):
            return unpickled, (plugin, type(self).__name__, dict(self))
        return super().__reduce_ex__(protocol)


class ArchitectureSettings(Component):
    """The settings of an architecture, whose `implementation` is a `Backbone`.

    A subclass sets `name` and `implementation` (see `Component`), and may set these.

    Attributes:
        reads: What the job holds: word ids and their "vectors", the ids of the "words" alone, or
            the bytes of the "text".
        gated: Whether it has the unit masks that HAT needs.
        token_cost: Roughly the multiply-adds that one token takes. Costly stages are started first.
        stack_limit: The most stages that one batched model may hold, by device type.
    """

    reads: ClassVar[Reads] = "vectors"
    gated: ClassVar[bool] = False
    token_cost: ClassVar[float] = 4e5
    stack_limit: ClassVar[Mapping[str, int]] = {"cpu": 1, "cuda": 1}

    def check_vectors(self, size: int) -> None:
        """Raises ValueError if it cannot read word vectors of this size."""


class OwnNetwork(ArchitectureSettings):
    """The architecture of one method, which takes its sizes from that method's settings."""

    name = OWN


class MethodSettings(Component):
    """The settings of a method, whose `implementation` is a `Learner`.

    A subclass sets `name`, `implementation` (see `Component`) and `course`, and may set the rest.

    Attributes:
        course: How it meets its sources: all at once ("pooled"), one stage after another in each
            ordering ("sequential"), one model for "each" source, or only an ordering's "last".
        protocol: The `TrainingProtocol` that `course` names. It is set for you.
        search_space: The `Range` or tuple of choices that random search tries, by setting.
        access: With "unlabelled", it gets the target's text as `job.unlabelled`.
        reads_source_text: Whether it gets the sources' unlabelled text as `job.source_text`.
        replays: Whether it gets the rows of its chain's earlier stages as `job.earlier`.
        min_sources: Sweeps with fewer sources are refused.
        min_batch_size: Sweeps with smaller batches are refused.
        baselines: The methods to compare it with. Reports take the first that the sweep has.
        control: The settings that switch its mechanism off. An entry of the sweep that has them is
            its first baseline.
        network: Its own architecture, if it ignores the sweep's.
        needs_gates: Whether it needs an architecture that is `gated`.
        stackable: Whether its learner can train several stages at once, along the model axis.
        takes_steps: If false, it is an `Estimator`, to which the sweep's `train` does not apply.
        batches_per_source: Whether a step takes `train.batch_size` rows from each source.
        weight_copies: How many more copies of the weights it holds than plain training does.
        scores_target_only: Whether it pays for each text, so that the sources are scored only to
            choose among settings.
        is_exportable: Whether `export` can save it.
        is_floor: Whether it is the simple model with which reports always compare the winner.
        ranks_sources: Whether its single-source models rank the sources by difficulty.
        drawn_features: The names in `Learner.representations` that reports draw, with their
            symbols.
    """

    course: ClassVar[str]
    protocol: ClassVar[TrainingProtocol]
    access: ClassVar[Access] = "none"
    reads_source_text: ClassVar[bool] = False
    replays: ClassVar[bool] = False
    network: ClassVar[type[OwnNetwork] | None] = None
    takes_steps: ClassVar[bool] = True
    scores_target_only: ClassVar[bool] = False
    needs_gates: ClassVar[bool] = False
    baselines: ClassVar[tuple[str, ...]] = ("erm", "combined", "tfidf")
    control: ClassVar[Mapping[str, Any]] = {"adapt": False}
    is_floor: ClassVar[bool] = False
    ranks_sources: ClassVar[bool] = False
    is_exportable: ClassVar[bool] = True
    drawn_features: ClassVar[Mapping[str, str]] = {}
    batches_per_source: ClassVar[bool] = False
    weight_copies: ClassVar[int] = 0
    stackable: ClassVar[bool] = False
    min_sources: ClassVar[int] = 1
    min_batch_size: ClassVar[int] = 1
    search_space: ClassVar[Space] = {}

    @classmethod
    def __pydantic_init_subclass__(cls, **options: Any) -> None:
        if course := getattr(cls, "course", None):
            if course not in PROTOCOLS:
                raise ValueError(f"`course` is one of {', '.join(PROTOCOLS)}, and not {course!r}")
            cls.protocol = PROTOCOLS[course]

    def check(self) -> None:
        """Raises ValueError if settings that are each valid do not go together."""

    def build(self, *arguments: Any) -> Any:
        """Returns the method's model for a `Job`, ready to train."""
        model = super().build(*arguments)
        model.set_up()
        return model

    def phases(self) -> int:
        """Returns how many stages in a row train on the same domains."""
        return 1

    def stage_domains(self, domains: tuple[str, ...]) -> list[tuple[str, ...]]:
        """Returns the domains of each stage of a chain that meets these domains in this order."""
        return [each for each in self.protocol.stage_domains(domains) for _ in range(self.phases())]

    def is_seeded(self) -> bool:
        """Returns whether its result depends on the seed. If not, one stage serves every seed."""
        return True

    def at_stage(self, position: int) -> "MethodSettings":
        """Returns the settings that train the stage at `position`, counted from 1.

        Trials for which these settings are equal share that stage, and it is trained once.
        """
        return self


class PromptingMethod(MethodSettings):
    """A method that asks a language model: a local one, or the one behind `url`.

    dgsweep pins and fetches a local model, counts the requests before they are sent, keeps the
    answers in the store, and has a launch send the endpoint's key.
    """

    takes_steps, scores_target_only, is_exportable = False, True, False
    key_variable: ClassVar[str]

    # A local model is in the key by its files.
    model: Annotated[str, KeyedIf(lambda s: s.url)] = ""
    revision: Annotated[str | None, NEVER_KEYED] = None
    url: Annotated[str | None, SWITCH] = None
    max_requests: Annotated[int, NEVER_KEYED] = Field(50_000, ge=1)

    @abstractmethod
    def answerer(self) -> dict[str, Any]:
        """Returns the settings that an endpoint's answer depends on, besides its prompt."""

    @abstractmethod
    def prompt_keys(
        self, labels: Sequence[str], train: Examples, texts: Texts, seed: int
    ) -> set[str]:
        """Returns the names under which the answers about these texts are kept."""

    @abstractmethod
    def describe_prompt(self, labels: Sequence[str]) -> str:
        """Returns what a report says after the model's name."""
