"""The plan as the store keeps it: the trials, and what is needed to make sense of them."""

import json
from dataclasses import dataclass, fields
from typing import Any, NamedTuple

import pyarrow as pa

from dgsweep.hashing import digest

Ordering = tuple[str, ...]
# The rules whose ordering is known only once the single-source runs have finished.
RANKED = ("anti-curriculum", "curriculum")
_APART = ("trials", "id")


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
    # JSON of the method's settings and of whatever else was set or searched.
    settings: str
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
class Manifest:
    name: str
    # The sweep's data, split, vectors and seeds, as a sweep file would give them.
    sweep: dict[str, Any]
    # By label: its `name`, its `input` (a model or word vectors) and a `description`.
    # With a plug-in or a file of vectors, `plugin` or `vectors` says which.
    setups: dict[str, dict[str, str]]
    # By label: its `course`, its `baselines`, and the settings that are `fixed` in all its trials.
    methods: dict[str, dict[str, Any]]
    wandb: dict[str, Any]
    data: str
    description: str
    fingerprint: str
    domains: tuple[str, ...]
    labels: tuple[str, ...]
    select: tuple[str, ...]
    metric: str
    # The seeds on which searched settings are compared.
    tuning_seeds: tuple[int, ...]
    trials: list[Trial]
    # The same for every plan of one sweep, however far it has come. It is stored on its own.
    id: str = ""

    def to_table(self) -> pa.Table:
        about = {f.name: getattr(self, f.name) for f in fields(self) if f.name not in _APART}
        columns = zip(*self.trials, strict=True)
        table = pa.table(dict(zip(Trial._fields, map(list, columns), strict=True)))
        return table.replace_schema_metadata({"dgsweep": json.dumps(about), "id": self.id})

    @classmethod
    def from_table(cls, table: pa.Table) -> "Manifest":
        about = json.loads(table.schema.metadata[b"dgsweep"])
        columns = [map(_frozen, table[name].to_pylist()) for name in Trial._fields]
        trials = [Trial(*values) for values in zip(*columns, strict=True)]
        # Not every stored plan has an id.
        id = table.schema.metadata.get(b"id", b"").decode() or sweep_id(about, trials)
        return cls(**{name: _frozen(value) for name, value in about.items()}, trials=trials, id=id)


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
        about, time = json.loads(metadata[b"dgsweep"]), metadata.get(b"time", b"").decode()
        facts = (about["name"], about["description"], tuple(about["methods"]))
        return cls(metadata[b"id"].decode(), *facts, len(table), time)


def sweep_id(*parts: Any) -> str:
    return digest(*parts)[:10]


def _frozen(value: Any) -> Any:
    return tuple(value) if isinstance(value, list) else value
