"""Settings of the adaptation baselines. Defaults are the SDA paper's, else the reference code's.

Each method extends the settings of its control: the same network, trained on source labels alone.
"""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, TypeVar

from pydantic import Field

from dgsweep_trainers.architectures.settings import Probability, Size
from dgsweep_trainers.settings import MethodSettings, OwnNetwork, Range, Space

_HERE = "dgsweep_trainers.adaptation"
Count = Annotated[int, Field(ge=1, le=10_000_000)]
Weight = Annotated[float, Field(ge=0)]
Part = TypeVar("Part", bound=MethodSettings)


class PivotEncoder(OwnNetwork):
    implementation = f"{_HERE}.pblm:PivotEncoder"
    reads = "words"
    token_cost = 1e6


class SharedLSTM(OwnNetwork):
    implementation = f"{_HERE}.dsr:SharedLSTM"
    token_cost = 4e6


class ProjectedMeans(OwnNetwork):
    implementation = f"{_HERE}.blse:ProjectedMeans"
    token_cost = 100


class WordCNN(OwnNetwork):
    implementation = f"{_HERE}.word_cnn:WordCNN"
    token_cost = 4e6


class _Baseline(MethodSettings):
    course = "each"
    baselines: ClassVar[tuple[str, ...]] = ("single",)

    def _part(self, kind: type[Part], **others: Any) -> Part:
        """Returns `kind` with only the settings that it has, so that its stage can be shared."""
        return kind(**self.model_dump(include=set(kind.model_fields)) | others)


class _PivotNetwork(_Baseline):
    network = PivotEncoder

    words: Count = 10_000
    embedding: Size = 256
    hidden: Size = 256


class _PivotChoice(_Baseline):
    pivots: int = Field(500, ge=1, le=100_000)
    min_texts: Count = 20


class _PivotTask(_PivotNetwork, _PivotChoice):
    access = "unlabelled"
    reads_source_text = True

    rounds: int = Field(1, ge=1, le=20)
    order: Literal["information", "frequency", "similarity"] = "information"


class PivotRound(_PivotTask):
    """One round of PBLM's pre-training."""

    name = "pblm-round"
    implementation = f"{_HERE}.pivot_language_model:PivotLanguageModel"

    position: int


class SourcePBLM(_PivotNetwork):
    name = "pblm-source"
    implementation = f"{_HERE}.pblm:SourcePBLM"

    classifier: Literal["cnn", "lstm"] = "cnn"
    filters: Size = 250


class PBLM(_PivotTask, SourcePBLM):
    """The pivot-based language model (Ziser and Reichart, 2018), refined if `rounds` > 1 (2019)."""

    name = "pblm"
    implementation = f"{_HERE}.pblm:PBLM"
    train_defaults: ClassVar[Mapping[str, Any]] = {"weight_decay": 0.0, "max_tokens": 500}
    search_space: ClassVar[Space] = {"pivots": (100, 200, 300, 400, 500)}

    adapt: bool = True

    def phases(self) -> int:
        return self.rounds + 1 if self.adapt else 1

    def at_stage(self, position: int) -> MethodSettings:
        if not self.adapt:
            return self._part(SourcePBLM)
        return self._part(PivotRound, position=position) if position <= self.rounds else self


class SourceDSR(_Baseline):
    name = "dsr-source"
    implementation = f"{_HERE}.dsr:SourceDSR"
    course = "pooled"
    network = SharedLSTM
    version = 2

    words: Count = 10_000
    hidden: Size = 300
    attention: Size = 1200
    dropout: Probability = 0.6
    lr_decay: float = Field(0.95, gt=0, le=1)


class DSR(SourceDSR):
    """Domain-specific representations, memories and an adversary (Liu, Zhang and Liu, 2018)."""

    name = "dsr"
    implementation = f"{_HERE}.dsr:DSR"
    baselines = ("combined", "erm")
    train_defaults: ClassVar[Mapping[str, Any]] = {
        "epochs": 40,
        "batch_size": 10,
        "optimizer": "adagrad",
        "lr": 0.1,
        "weight_decay": 0.0,
        "clip": 5.0,
        "patience": None,
        "monitor": "accuracy",
        "max_tokens": 100,
    }
    search_space: ClassVar[Space] = {"domain_lr_factor": Range(0.003, 0.3)}

    domain_lr_factor: Weight = 0.03
    mixture: Literal["posterior", "uniform"] = "posterior"
    adapt: bool = True

    def at_stage(self, position: int) -> MethodSettings:
        return self if self.adapt else self._part(SourceDSR)


class SourceBLSE(_Baseline):
    name = "blse-source"
    implementation = f"{_HERE}.blse:SourceBLSE"
    network = ProjectedMeans


class BLSE(SourceBLSE, _PivotChoice):
    """Projects both domains' word vectors into one sentiment space (Barnes et al., 2018)."""

    name = "blse"
    implementation = f"{_HERE}.blse:BLSE"
    access = "unlabelled"
    reads_source_text = True
    train_defaults: ClassVar[Mapping[str, Any]] = {
        "epochs": 200,
        "batch_size": 200,
        "weight_decay": 0.0,
        "patience": None,
        "monitor": "macro-f1",
        "max_tokens": 8192,
    }
    search_space: ClassVar[Space] = {"alpha": Range(0.4, 0.9, "linear")}

    alpha: float = Field(0.5, ge=0, lt=1)
    lexicon: Literal["frequent", "pivots"] = "frequent"
    words: Count = 20_000
    adapt: bool = True

    def at_stage(self, position: int) -> MethodSettings:
        return self if self.adapt else self._part(SourceBLSE)


class _ConvolutionalBaseline(_Baseline):
    network = WordCNN
    train_defaults: ClassVar[Mapping[str, Any]] = {
        "batch_size": 50,
        "optimizer": "rmsprop",
        "weight_decay": 0.0,
        "clip": 10.0,
        "patience": None,
        "monitor": "accuracy",
    }

    words: Count = 10_000
    filters: Size = 300
    dropout: Probability = 0.5
    # None makes an epoch six times as long as the labelled rows.
    steps: Count | None = None


class SourceDAS(_ConvolutionalBaseline):
    name = "das-source"
    implementation = f"{_HERE}.word_cnn:SourceCNN"
    version = 2


class DAS(SourceDAS):
    """Feature alignment, entropy minimisation and self-ensembling (He et al., 2018)."""

    name = "das"
    implementation = f"{_HERE}.das:DAS"
    access = "unlabelled"
    reads_source_text = True
    train_defaults: ClassVar[Mapping[str, Any]] = {
        **SourceDAS.train_defaults,
        "epochs": 15,
        "lr": 5e-4,
    }
    search_space: ClassVar[Space] = {
        "alignment": Range(20, 2000),
        "entropy": Range(0.1, 10),
        "bootstrap": Range(0.3, 30),
    }

    alignment: Weight = 200.0
    entropy: Weight = 1.0
    bootstrap: Weight = 3.0
    momentum: Probability = 0.5
    adapt: bool = True

    def at_stage(self, position: int) -> MethodSettings:
        return self if self.adapt else self._part(SourceDAS)


class SourceACAN(_ConvolutionalBaseline):
    name = "acan-source"
    implementation = f"{_HERE}.acan:SourceACAN"

    steps: Count | None = 192


class ACAN(SourceACAN):
    """Aligns the categories through two heads that try to disagree (Qu et al., 2019)."""

    name = "acan"
    implementation = f"{_HERE}.acan:ACAN"
    access = "unlabelled"
    min_batch_size = 2
    train_defaults: ClassVar[Mapping[str, Any]] = {**SourceACAN.train_defaults, "lr": 1e-4}
    search_space: ClassVar[Space] = {
        "alignment": Range(0.5, 50),
        "discrepancy": Range(0.01, 1),
        "clustering": Range(0.15, 15),
    }

    alignment: Weight = 5.0
    discrepancy: Weight = 0.1
    clustering: Weight = 1.5
    encoder_steps: int = Field(2, ge=1, le=100)
    adapt: bool = True

    def at_stage(self, position: int) -> MethodSettings:
        return self if self.adapt else self._part(SourceACAN)


ALL: tuple[type[MethodSettings], ...] = (PBLM, DSR, BLSE, DAS, ACAN)
