"""Settings of the causal paper's methods.

Search ranges and defaults are the published ones, mostly DomainBed's, except for the defaults that
cost accuracy on text. `python -m benchmarks.defaults` measures that.
"""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal

from pydantic import Field, model_validator

from dgsweep_trainers.settings import Access, MethodSettings, Range, Space

_HERE = "dgsweep_trainers.generalization"


class ERM(MethodSettings):
    """The mean of the sources' risks."""

    name = "erm"
    implementation = f"{_HERE}.erm:ERM"
    course, batches_per_source = "pooled", True
    # No early stopping: several of these methods change their objective part-way through.
    train_defaults: ClassVar[Mapping[str, Any]] = {"monitor": "accuracy", "patience": None}


class Causal(ERM):
    """Backdoor adjustment over invariant and domain-specific features (Wang et al., 2024)."""

    name = "causal"
    implementation = f"{_HERE}.causal:Causal"
    drawn_features: ClassVar[Mapping[str, str]] = {"invariant": "m_inv"}
    min_sources = 2
    search_space: ClassVar[Space] = {"alpha": Range(0.1, 100), "beta": Range(0.1, 100)}

    alpha: float = Field(1.0, ge=0)
    beta: float = Field(1.0, ge=0)
    without: Literal["nothing", "invariant", "specific", "both"] = "nothing"
    square: Literal["batch", "example"] = "batch"

    @model_validator(mode="before")
    @classmethod
    def _drop_invariant_weights(cls, values: dict[str, Any]) -> dict[str, Any]:
        is_dropped = values.get("without") in ("invariant", "both")
        return values | {"alpha": 0, "beta": 0} if is_dropped else values

    def at_stage(self, position: int) -> MethodSettings:
        if self.without == "both":
            return ERM()
        if self.without == "invariant":
            return self.model_copy(update={"without": "nothing"})
        return self


class DANN(ERM):
    """Hides the source domain from a discriminator (Ganin et al., 2016)."""

    name = "dann"
    implementation = f"{_HERE}.dann:DANN"
    min_sources = 2
    search_space: ClassVar[Space] = {
        "weight": Range(0.01, 100),
        "discriminator_steps": Range(1, 7, "integer"),
        "layers": (3, 4, 5),
        "width": (64, 128, 256, 512, 1024),
        "gradient_penalty": Range(0.01, 10),
    }

    weight: float = Field(1.0, ge=0)
    discriminator_steps: int = Field(1, ge=1, le=100)
    layers: int = Field(3, ge=1, le=16)
    width: int = Field(256, ge=1, le=8192)
    gradient_penalty: float = Field(0.0, ge=0)
    beta1: float = Field(0.5, ge=0, lt=1)
    beta2: float = Field(0.9, ge=0, lt=1)


class Mixup(ERM):
    """Trains on blends of two domains' features (Zhang et al., 2018; Yan et al., 2020)."""

    name = "mixup"
    implementation = f"{_HERE}.mixup:Mixup"
    min_sources = 2
    search_space: ClassVar[Space] = {"alpha": Range(0.1, 10)}

    alpha: float = Field(0.2, ge=0)


class GroupDRO(ERM):
    """Shifts weight to the sources with the highest risk (Sagawa et al., 2020)."""

    name = "groupdro"
    implementation = f"{_HERE}.risks:GroupDRO"
    search_space: ClassVar[Space] = {"eta": Range(1e-3, 0.1)}

    eta: float = Field(0.01, ge=0)


class Annealed(ERM):
    """A penalty whose weight is 1 until `switch`, a fraction of the run."""

    search_space: ClassVar[Space] = {"weight": Range(0.1, 1e5), "switch": Range(2e-4, 1)}

    # DomainBed has 100 for IRM and 10 for VREx. Both cost accuracy, IRM's up to 20 points.
    weight: float = Field(1.0, ge=0)
    switch: float = Field(0.1, ge=0, le=1)


class IRM(Annealed):
    """Asks that one classifier be optimal on every source (Arjovsky et al., 2019)."""

    name = "irm"
    implementation = f"{_HERE}.risks:IRM"
    min_batch_size = 2


class VREx(Annealed):
    """Penalises the variance of the sources' risks (Krueger et al., 2021)."""

    name = "vrex"
    implementation = f"{_HERE}.risks:VREx"
    min_sources = 2


class EQRM(ERM):
    """Minimises a quantile of the smoothed distribution of risks (Eastwood et al., 2022)."""

    name = "eqrm"
    implementation = f"{_HERE}.risks:EQRM"
    min_sources = 2
    search_space: ClassVar[Space] = {
        "quantile": Range(0.5, 0.99, "linear"),
        "burn_in": Range(0.063, 0.63),
        "lr_factor": Range(0.002, 0.2),
    }

    quantile: float = Field(0.75, gt=0, lt=1)
    burn_in: float = Field(0.5, ge=0, le=1)
    lr_factor: float = Field(0.02, gt=0)


class CORAL(ERM):
    """Matches the sources' feature means and covariances (Sun and Saenko, 2016)."""

    name = "coral"
    implementation = f"{_HERE}.alignment:CORAL"
    min_sources = 2
    min_batch_size = 2
    search_space: ClassVar[Space] = {"weight": Range(0.1, 10)}

    weight: float = Field(1.0, ge=0)


class MMD(CORAL):
    """Matches the sources' features under Gaussian kernels (Li et al., 2018)."""

    name = "mmd"
    implementation = f"{_HERE}.alignment:MMD"

    # At DomainBed's 1, a short run can end before the classifier has learned.
    weight: float = Field(0.1, ge=0)


class Fish(ERM):
    """Favours directions that the sources' gradients agree on (Shi et al., 2022)."""

    name = "fish"
    implementation = f"{_HERE}.fish:Fish"
    weight_copies = 1
    search_space: ClassVar[Space] = {"meta_lr": (0.05, 0.1, 0.5)}

    meta_lr: float = Field(0.5, ge=0, le=1)


class MoE(ERM):
    """One expert per source, mixed by a learned distance (Guo et al., 2018)."""

    name = "moe"
    implementation = f"{_HERE}.experts:MixtureOfExperts"
    min_sources = 2
    min_batch_size = 2
    search_space: ClassVar[Space] = {"weight": Range(0.1, 10), "rank": (10, 50, 100)}

    weight: float = Field(0.8, ge=0)
    entropy: float = Field(0.1, ge=0)
    rank: int = Field(50, ge=1, le=4096)


class MoEA(MoE):
    """MoE that also matches each source's features to the target's unlabelled text."""

    name = "moe-a"
    implementation = f"{_HERE}.experts:AdaptedMixture"
    access: ClassVar[Access] = "unlabelled"
    baselines = ("moe", *MoE.baselines)
    search_space: ClassVar[Space] = {**MoE.search_space, "alignment": Range(0.1, 10)}

    # At 1, the CNN hardly learns.
    alignment: float = Field(0.1, ge=0)


ALL: tuple[type[MethodSettings], ...] = (
    ERM, Causal, DANN, Mixup, GroupDRO, IRM, VREx, EQRM, CORAL, MMD, Fish, MoE, MoEA,
)  # fmt: skip
