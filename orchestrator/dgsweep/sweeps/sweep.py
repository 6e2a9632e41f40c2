"""A checked sweep. docs/sweep-file.md describes each key."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pydantic import Field

from dgsweep.analysis.selection import RULES, SelectionRule
from dgsweep.datasets.inputs import Inputs
from dgsweep.datasets.own.suite import OwnData
from dgsweep.datasets.own.traits import Traits, traits_of
from dgsweep.datasets.splits import Shares
from dgsweep.datasets.suite import Suite
from dgsweep.datasets.vectors import is_vectors_name
from dgsweep.errors import SettingError, choose
from dgsweep.store.manifest import Wandb
from dgsweep.sweeps.checking import as_list, as_mapping, check_keys, checked
from dgsweep.sweeps.data_source import read_suite, suite_settings
from dgsweep.sweeps.document import Document, SweepSpec, read_document
from dgsweep.sweeps.entries import Entry, Kind, Space, read_entries, read_space
from dgsweep.sweeps.orderings import Orderings, read_orderings
from dgsweep.sweeps.own_defaults import OWN_COMPONENTS, default_model, sweep_defaults
from dgsweep.sweeps.plugins import catalog_with
from dgsweep.sweeps.precedence import drop_overruled
from dgsweep_trainers.architectures.settings import Encoder
from dgsweep_trainers.metrics import METRICS, Metric
from dgsweep_trainers.settings import ArchitectureSettings, MethodSettings, Settings, TrainSettings

MAX_SEEDS = 10_000
_OTHERWISE = "otherwise"
_DEFAULTS: dict[str, Any] = {
    "data": None,
    "targets": "all",
    "sources": None,
    "orderings": "all",
    "architectures": ["cnn"],
    "methods": ["combined", "init", "ewc"],
    "seeds": 3,
    "vectors": None,
    "train": None,
    "split": None,
    "search": None,
    "select": "source",
    "metric": "accuracy",
    "resources": None,
    "wandb": None,
    "plugins": None,
    "ensembles": None,
    "commits": None,
}


class Search(Settings):
    # Random search with this many tries for every method; without it, lists form a grid.
    tries: int | None = Field(None, ge=1)
    # Settings are compared on this many seeds, and only the winners run on the others.
    seeds: int | None = Field(None, ge=1)


class Resources(Settings):
    """What each running stack holds. None of this is part of a stage's key."""

    cpus: int | None = Field(None, ge=1)
    gpus: float | None = Field(None, ge=0, le=1)
    slots: int | None = Field(None, ge=1)
    # Train workers for each encoder stage; `cpus` and `gpus` are per worker.
    workers: int = Field(1, ge=1, le=64)
    checkpoint_seconds: float = Field(300, ge=0)


class Commit(Settings):
    """What a hub model's `revision`, or the lack of one, stands for in this sweep."""

    model: str
    revision: str | None = None
    commit: str


@dataclass(frozen=True, kw_only=True)
class Sweep:
    document: Document
    suite: Suite
    # The sources of each target.
    targets: dict[str, tuple[str, ...]]
    orderings: Orderings
    architectures: list[Entry[ArchitectureSettings]]
    methods: list[Entry[MethodSettings]]
    seeds: tuple[int, ...]
    vectors: str
    train: Space
    split: Shares
    search: Search
    select: tuple[SelectionRule, ...]
    metric: Metric
    resources: Resources
    wandb: Wandb
    plugins: tuple[str, ...]
    ensembles: tuple[str, ...]
    commits: dict[tuple[str, str | None], str]
    # Of a user's own data, on which its defaults depend.
    traits: Traits | None

    @property
    def tuning_seeds(self) -> tuple[int, ...]:
        return self.seeds[: self.search.seeds]

    def inputs(self, offline: bool = False) -> Inputs:
        with self.document.locating_errors():
            return Inputs(self.suite, self.split, self.vectors, offline, self.commits)


def load_sweep(source: SweepSpec, overrides: Sequence[str] = ()) -> Sweep:
    """Reads a sweep file, a preset, a data file or a mapping, with `KEY=VALUE` overrides."""
    return read_sweep(read_document(source), overrides)


def read_sweep(document: Document, overrides: Sequence[str] = ()) -> Sweep:
    for assignment in overrides:
        apply_override(document, assignment)
    with document.locating_errors():
        _settle_otherwise(document)
        sweep = _read(document)
        if not drop_overruled(document, sweep.train, sweep.architectures, sweep.methods):
            return sweep
        try:
            return _read(document)
        except SettingError as error:
            raise SettingError(error.path, f"with the `train` of --set, {error}") from error


def apply_override(document: Document, assignment: str) -> None:
    document.override(assignment, _listed_by_default(document))


def _settle_otherwise(document: Document) -> None:
    """Applies the keys under `otherwise` if the suite needs a download, or --set names another."""
    stand_ins = as_mapping(document.values.pop(_OTHERWISE, None), (_OTHERWISE,))
    if not stand_ins:
        return
    suite, was_set = read_suite(document), {place[0] for place in document.overridden}
    if "data" in was_set:
        is_needed = suite.name != document.first_data
    else:
        is_needed = any(file.needs_network for file in suite.downloads())
    if is_needed:
        document.values |= {key: value for key, value in stand_ins.items() if key not in was_set}


def _listed_by_default(document: Document) -> dict[str, Any]:
    with suppress(SettingError):
        if suite_settings(document)[0] == OwnData.name:
            return _DEFAULTS | OWN_COMPONENTS
    return _DEFAULTS


def _read(document: Document) -> Sweep:
    check_keys(document.values, list(_DEFAULTS), ())
    suite, values, traits = read_suite(document), _DEFAULTS | document.values, None
    if isinstance(suite, OwnData):
        traits = traits_of(suite.corpus)
        given = {key: value for key, value in document.values.items() if value is not None}
        sources = values["sources"] if isinstance(values["sources"], list) else None
        values |= sweep_defaults(traits, len(sources) if sources else len(traits.sizes) - 1) | given
    plugins = tuple(
        document.resolve_path(("plugins", index), str(path))
        for index, path in enumerate(
            as_list(values["plugins"], ("plugins",)) if values["plugins"] else ()
        )
    )
    catalog = catalog_with(plugins)
    orderings = read_orderings(values["orderings"], suite.domain_names())
    rules = enumerate(as_list(values["select"], ("select",)))
    vectors = suite.default_vectors if values["vectors"] is None else values["vectors"]
    if not isinstance(vectors, str):
        raise SettingError(("vectors",), f"expected one name or file, got {vectors!r}")

    def section(model: Any, key: str) -> Any:
        return checked(model, as_mapping(values[key], (key,)), (key,))

    return Sweep(
        document=document,
        suite=suite,
        targets=_targets(values, suite, orderings),
        orderings=orderings,
        architectures=[
            _with_models(entry, document, traits)
            for entry in read_entries(
                values["architectures"], catalog.architectures, "architectures"
            )
        ],
        methods=[
            _with_models(entry, document, traits)
            for entry in read_entries(values["methods"], catalog.methods, "methods")
        ],
        seeds=_seeds(values["seeds"]),
        vectors=(
            vectors.lower()
            if is_vectors_name(vectors.lower())
            else document.resolve_path(("vectors",), vectors)
        ),
        train=read_space(values["train"], TrainSettings, ("train",)),
        split=section(Shares, "split"),
        search=section(Search, "search"),
        select=tuple({RULES[choose("rule", r, RULES, ("select", i))]: None for i, r in rules}),
        metric=METRICS[choose("metric", values["metric"], METRICS, ("metric",))],
        resources=section(Resources, "resources"),
        wandb=section(Wandb, "wandb"),
        plugins=plugins,
        ensembles=_ensembles(values["ensembles"]),
        commits=_commits(values["commits"]),
        traits=traits,
    )


def _with_models(entry: Entry[Kind], document: Document, traits: Traits | None) -> Entry[Kind]:
    """Makes the models that are folders absolute, because workers run elsewhere."""
    if traits and issubclass(entry.kind, Encoder) and "model" not in entry.settings:
        return replace(entry, settings=entry.settings | {"model": (default_model(traits),)})
    if not isinstance(names := entry.settings.get("model"), tuple) or "url" in entry.settings:
        return entry
    paths = (document.resolve_path((*entry.place, "model"), name) for name in names)
    models = tuple(p if Path(p).is_dir() else name for p, name in zip(paths, names, strict=True))
    return replace(entry, settings=entry.settings | {"model": models})


def _targets(
    values: dict[str, Any], suite: Suite, orderings: Orderings
) -> dict[str, tuple[str, ...]]:
    domains = suite.domain_names()

    def named(key: str) -> tuple[str, ...] | None:
        if values[key] is None or str(values[key]).lower() == "all":
            return None
        items = list(enumerate(as_list(values[key], (key,))))
        bare = set(suite.corpus.domains) - set(domains) if isinstance(suite, OwnData) else set()
        for index, name in items:
            if str(name).strip().lower() in bare:
                message = f"{name} has no labels; `dgsweep export --for` can adapt a model to it"
                raise SettingError((key, index), message)
        chosen = {choose("domain", name, domains, (key, index)) for index, name in items}
        return tuple(name for name in domains if name in chosen)

    pool = named("sources") or (suite.default_sources() if values["sources"] is None else None)
    # Pooled methods must train on the domains that the orderings have, to be compared with them.
    pool = pool or orderings.only_domains(domains)
    others = tuple(name for name in domains if name not in (pool or ()))
    targets = {
        target: tuple(name for name in pool or domains if name != target)
        for target in named("targets") or others or domains
    }
    for target, sources in list(targets.items()):
        if not sources:
            raise SettingError(("sources",), f"the target {target!r} has no source but itself")
        if not orderings.count(sources):
            del targets[target]
            if named("targets") or not targets:
                raise SettingError(
                    ("orderings",),
                    f"no ordering suits the target {target!r}: one must hold just its sources"
                    f" ({', '.join(sources)})",
                )
    return targets


def _ensembles(value: Any) -> tuple[str, ...]:
    place, kinds = ("ensembles",), ("seeds", "orderings")
    asked = (
        {choose("ensemble", kind, kinds, place) for kind in as_list(value, place)} if value else ()
    )
    return tuple(kind for kind in kinds if kind in asked)


def _commits(value: Any) -> dict[tuple[str, str | None], str]:
    items = enumerate(as_list(value, ("commits",)) if value else ())
    found = (checked(Commit, as_mapping(item, ("commits", i)), ("commits", i)) for i, item in items)
    return {(each.model, each.revision): each.commit for each in found}


def _seeds(value: Any) -> tuple[int, ...]:
    if type(value) is int and 1 <= value <= MAX_SEEDS:
        return tuple(range(value))
    if isinstance(value, list) and value and all(type(s) is int and 0 <= s < 2**32 for s in value):
        return tuple(dict.fromkeys(value))
    raise SettingError(
        ("seeds",),
        f"expected a count from 1 to {MAX_SEEDS:,}, or a list such as [0, 7]; got {value!r}",
    )
