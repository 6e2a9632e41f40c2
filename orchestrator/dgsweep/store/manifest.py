"""The plan as the store keeps it: the trials, and what is needed to make sense of them."""

import json
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from typing import Annotated, Any, Literal, NamedTuple

import pyarrow as pa
from pydantic import GetPydanticSchema, TypeAdapter

from dgsweep.hashing import digest
from dgsweep_trainers.protocols import PROTOCOLS, TrainingProtocol
from dgsweep_trainers.settings import Settings

Ordering = tuple[str, ...]
# The rules whose ordering is known only once the single-source runs have finished.
RANKED = ("anti-curriculum", "curriculum")


class TrialSettings(str):
    """JSON of a method's settings, and of whatever else the sweep set or searched.

    A method's settings go by their own names, and the others by names such as `train.lr`.
    """

    @cached_property
    def values(self) -> dict[str, Any]:
        return json.loads(self)

    def of(self, part: Literal["architecture", "method", "train"]) -> dict[str, Any]:
        named = ((*name.rpartition("."), value) for name, value in self.values.items())
        return {name: value for owner, _, name, value in named if (owner or "method") == part}


class Trial(NamedTuple):
    """One number in a table."""

    target: str
    sources: tuple[str, ...]
    # The domains in the order trained: none for a pooled method, or while a rule is undecided.
    ordering: tuple[str, ...]
    # One of RANKED if that rule makes the ordering; else empty.
    ordering_rule: str
    architecture: str
    method: str
    # The method's row in tables: its name, unless the sweep lists the method more than once.
    label: str
    access: str
    settings: TrialSettings
    seed: int
    # The keys of the chain. While `waiting`, those of the stages that will decide the chain.
    stages: tuple[str, ...]
    waiting: bool = False
    # For leave-one-out selection: sources, and the last stage trained without each.
    left_out: tuple[str, ...] = ()
    left_out_stages: tuple[str, ...] = ()

    @property
    def cell(self) -> "Cell":
        ordering = self.ordering_rule or ">".join(self.ordering)
        return Cell(self.target, self.architecture, self.label, ordering)


class Cell(NamedTuple):
    """The trials that differ only in searched settings and seed."""

    target: str
    architecture: str
    label: str
    ordering: str


@dataclass(frozen=True, kw_only=True)
class SweepKeys:
    """The keys of the sweep file that all its trials share."""

    data: dict[str, Any]
    split: dict[str, float]
    vectors: str
    seeds: list[int]
    plugins: list[str] = field(default_factory=list)
    ensembles: list[str] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class ArchitectureFacts:
    name: str
    # The encoder or the word vectors that it reads, if any.
    input: str
    description: str
    # These identify its plug-in's code and its file of vectors, if it has them.
    plugin: str = ""
    vectors: str = ""


@dataclass(frozen=True, kw_only=True)
class MethodFacts:
    course: str
    baselines: tuple[str, ...]
    # The settings that are equal in all its trials. Those that are searched are None.
    fixed: dict[str, Any]
    plugin: str = ""

    @property
    def protocol(self) -> TrainingProtocol:
        return PROTOCOLS[self.course]


class Wandb(Settings):
    """Where to publish. Without a project, here or in WANDB_PROJECT, nothing is uploaded."""

    project: str | None = None
    entity: str | None = None
    # "trial" adds a run with learning curves for every trial.
    runs: Literal["cell", "trial"] = "cell"
    # Whether figures that quote the data's text are included.
    text: bool = False


@dataclass(frozen=True, kw_only=True)
class Manifest:
    name: str
    sweep: SweepKeys
    # These two go by label.
    setups: dict[str, ArchitectureFacts]
    methods: dict[str, MethodFacts]
    wandb: Wandb
    data: str
    description: str
    fingerprint: str
    domains: tuple[str, ...]
    labels: tuple[str, ...]
    select: tuple[str, ...]
    metric: str
    # The seeds on which searched settings are compared.
    tuning_seeds: tuple[int, ...]
    # They are the table's rows, and too many to validate.
    trials: Annotated[list[Trial], GetPydanticSchema(lambda _, handler: handler(Any))]
    # The same for every plan of one sweep, however far it has come. It is stored on its own.
    id: str = ""

    def to_table(self) -> pa.Table:
        described = _adapter().dump_python(self, mode="json", exclude={"trials", "id"})
        columns = zip(*self.trials, strict=True)
        table = pa.table(dict(zip(Trial._fields, map(list, columns), strict=True)))
        return table.replace_schema_metadata({"dgsweep": json.dumps(described), "id": self.id})

    @classmethod
    def from_table(cls, table: pa.Table) -> "Manifest":
        described = json.loads(table.schema.metadata[b"dgsweep"])
        columns = {name: map(_frozen, table[name].to_pylist()) for name in Trial._fields}
        columns["settings"] = map(cache(TrialSettings), columns["settings"])
        trials = list(map(Trial, *columns.values()))
        # Not every stored plan has an id.
        id = table.schema.metadata.get(b"id", b"").decode() or sweep_id(described, trials)
        return replace(_adapter().validate_python(described | {"trials": []}), trials=trials, id=id)


@cache
def _adapter() -> TypeAdapter[Manifest]:
    return TypeAdapter(Manifest)


class KeptSweep(NamedTuple):
    """What tells one of a store's sweeps from its others."""

    id: str
    name: str
    description: str
    methods: tuple[str, ...]
    trials: int
    # In ISO format, or empty if it is not known.
    last_run: str

    @classmethod
    def from_table(cls, table: pa.Table) -> "KeptSweep":
        metadata = table.schema.metadata
        described, time = json.loads(metadata[b"dgsweep"]), metadata.get(b"time", b"").decode()
        facts = (described["name"], described["description"], tuple(described["methods"]))
        return cls(metadata[b"id"].decode(), *facts, len(table), time)


def sweep_id(*parts: Any) -> str:
    return digest(*parts)[:10]


def _frozen(value: Any) -> Any:
    return tuple(value) if isinstance(value, list) else value
