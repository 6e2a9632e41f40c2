"""Settings of the SDA paper's methods."""

from typing import ClassVar, Literal

from pydantic import Field

from dgsweep_trainers.settings import MethodSettings, Range, Space


class Init(MethodSettings):
    """Carries the weights from domain to domain, with no penalty."""

    name = "init"
    implementation = "dgsweep_trainers.sequential.quadratic:QuadraticRegulariser"
    course = "sequential"
    stackable = True
    baselines: ClassVar[tuple[str, ...]] = ("init", "combined", "erm", "tfidf")

    def at_stage(self, position: int) -> MethodSettings:
        # With nothing yet to remember, every method of this family is plain training.
        return Init() if position == 1 else self


class Single(Init):
    """Trains on one source."""

    name = "single"
    course, ranks_sources = "each", True
    baselines = ("combined", "erm", "tfidf")


class LastOnly(Init):
    """Trains fresh weights on an ordering's last domain, as a control for the whole chain."""

    name = "last-only"
    course = "last"


class Combined(Init):
    """Trains once on the pooled sources."""

    name = "combined"
    course = "pooled"
    baselines = ("tfidf",)


class EWC(Init):
    """Penalises each weight's change by its Fisher information (Kirkpatrick et al., 2017)."""

    name = "ewc"
    search_space: ClassVar[Space] = {"strength": Range(1, 1e5)}

    strength: float = Field(250.0, ge=0)
    fisher: Literal["per-example", "per-batch"] = "per-example"
    memory: Literal["last", "mean"] = "last"


class IMMMean(Init):
    """Averages the models of all domains so far (Lee et al., 2017)."""

    name = "imm-mean"
    search_space: ClassVar[Space] = {"strength": Range(1e-6, 1e-2)}

    strength: float = Field(1e-4, ge=0)


class IMMMode(Init):
    """Averages the models of all domains so far, weighted by their Fisher information."""

    name = "imm-mode"
    search_space: ClassVar[Space] = {"strength": Range(1e-5, 10)}

    strength: float = Field(0.01, ge=0)


class Replay(Init):
    """Trains on each new domain together with a few rows of the earlier ones."""

    name = "replay"
    implementation = "dgsweep_trainers.sequential.replay:Replay"
    stackable = False
    replays = True
    search_space: ClassVar[Space] = {"memory": (25, 50, 100, 200, 400)}

    # Rows kept of each earlier domain.
    memory: int = Field(100, ge=0)


class HAT(MethodSettings):
    """Learns which units each domain uses, and protects their weights (Serrà et al., 2018)."""

    name = "hat"
    implementation = "dgsweep_trainers.sequential.hat:HardAttention"
    version = 2
    course = "sequential"
    baselines = Init.baselines
    needs_gates = True
    stackable = True
    search_space: ClassVar[Space] = {"sparsity": Range(0.1, 4), "sharpness": Range(25, 800)}

    sparsity: float = Field(0.75, ge=0)
    sharpness: float = Field(400.0, ge=1)
    mask: Literal["mean", "last", "cumulative"] = "mean"


ALL: tuple[type[MethodSettings], ...] = (
    Single, LastOnly, Combined, Init, EWC, IMMMean, IMMMode, Replay, HAT,
)  # fmt: skip
