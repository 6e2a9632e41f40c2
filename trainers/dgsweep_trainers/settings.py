"""Base classes of all settings. They import no torch, so that planning starts at once."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any, ClassVar, Literal, SupportsIndex

from pydantic import BaseModel, ConfigDict, Field

from dgsweep_trainers.plugin_files import plugin_of, unpickled

Access = Literal["none", "unlabelled", "labelled"]
# How a method meets its sources: in a chain, all at once, each alone, or an ordering's last alone.
Course = Literal["sequential", "pooled", "each", "last"]
# What an architecture is given: word ids with or without their vectors, or the bytes of the texts.
Reads = Literal["vectors", "words", "text"]
# The architecture of the trials whose method brings its own.
OWN = "own"


@dataclass(frozen=True)
class Range:
    """Where random search draws a setting from."""

    low: float
    high: float
    scale: Literal["log", "linear", "integer"] = "log"


# The ranges or choices that random search tries, by setting.
Space = Mapping[str, Range | tuple[Any, ...]]


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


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
    monitor: Literal["loss", "accuracy", "macro-f1"] = "loss"
    max_tokens: int = Field(40, ge=1, le=8192)
    precision: Literal["auto", "bfloat16", "float32", "float64"] = "auto"
    class_weights: bool = False
    averaging: Literal["none", "ema", "swad"] = "none"
    ema_decay: float = Field(0.99, ge=0, lt=1)
    head_epochs: int = Field(0, ge=0, le=1000)
    head_lr: float = Field(0.003, gt=0)

    def content(self) -> dict[str, Any]:
        """The settings that go into a stage's key: not those of a feature that is off."""
        is_off = {
            "class_weights": not self.class_weights,
            "averaging": self.averaging == "none",
            "ema_decay": self.averaging != "ema",
            "head_epochs": not self.head_epochs,
            "head_lr": not self.head_epochs,
        }
        return self.model_dump(exclude={name for name, off in is_off.items() if off})

    @property
    def is_stackable(self) -> bool:
        return self.schedule == "constant" and self.averaging == "none"


class Component(Settings):
    """The settings of an architecture or a method, and what a planner must know about it."""

    name: ClassVar[str]
    # The class that trains it. A "module:Class" path keeps torch from being imported to plan.
    implementation: ClassVar[str | Callable[..., Any]]
    # Part of every stage's key: raise it when a change alters the component's numbers.
    version: ClassVar[int] = 1
    train_defaults: ClassVar[Mapping[str, Any]] = {}

    def content(self) -> dict[str, Any]:
        """The settings that go into a stage's key."""
        return self.model_dump()

    def build(self, *arguments: Any) -> Any:
        code = type(self).implementation
        return (resolve_name(code) if isinstance(code, str) else code)(*arguments)

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        if plugin := plugin_of(type(self)):
            return unpickled, (plugin, type(self).__name__, dict(self))
        return super().__reduce_ex__(protocol)


class ArchitectureSettings(Component):
    reads: ClassVar[Reads] = "vectors"
    gated: ClassVar[bool] = False
    # Roughly the multiply-adds whose time one token takes. Schedules put costly stages first.
    token_cost: ClassVar[float] = 4e5
    # The most stages that one batched model may hold, by device type.
    stack_limit: ClassVar[Mapping[str, int]] = {"cpu": 1, "cuda": 1}


class OwnNetwork(ArchitectureSettings):
    """The backbone of one method, which takes its sizes from that method's settings."""

    name = OWN


class MethodSettings(Component):
    course: ClassVar[Course]
    access: ClassVar[Access] = "none"
    # Whether it is also given the sources' unlabelled text.
    reads_source_text: ClassVar[bool] = False
    # Whether it is given the rows of its chain's earlier domains.
    replays: ClassVar[bool] = False
    # A method with a network of its own ignores the sweep's architectures.
    network: ClassVar[type[OwnNetwork] | None] = None
    # If not, it is a `Solver`, to which the sweep's `train` does not apply.
    takes_steps: ClassVar[bool] = True
    # For a method that pays by the text. The sources are scored only to choose among settings.
    scores_target_only: ClassVar[bool] = False
    needs_gates: ClassVar[bool] = False
    # The plainer methods to compare it with. Reports take the first that the sweep has.
    baselines: ClassVar[tuple[str, ...]] = ("erm", "combined", "tfidf")
    stackable: ClassVar[bool] = False
    min_sources: ClassVar[int] = 1
    min_batch_size: ClassVar[int] = 1
    search_space: ClassVar[Space] = {}

    def check(self) -> None:
        """Raises ValueError if its settings, each valid, do not go together."""

    def build(self, *arguments: Any) -> Any:
        model = super().build(*arguments)
        model.set_up()
        return model

    def phases(self) -> int:
        """How many stages in a row train on the same domains, unless the course is sequential."""
        return 1

    def is_seeded(self) -> bool:
        """If not, one stage serves every seed."""
        return True

    def at_stage(self, position: int) -> "MethodSettings":
        """The method that trains stage `position` (from 1). Equal answers share the stage."""
        return self
