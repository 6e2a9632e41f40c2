"""Fixes what hub names stand for, so that the head trains what the plan showed."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

from dgsweep.datasets.models import Model
from dgsweep.errors import InputError
from dgsweep.store.store import Store
from dgsweep.sweeps.entries import Entry
from dgsweep.sweeps.parts import Programme
from dgsweep.sweeps.sweep import Sweep
from dgsweep_trainers.architectures.settings import Encoder
from dgsweep_trainers.settings import PromptingMethod

# A model's name, and the revision that the sweep asks for.
Asked = tuple[str, str | None]


def with_commits(programme: Programme, store: Store | None) -> Programme:
    """Gives each hub model the commit of the store's results, or else that in the cache here.

    A model in neither has nothing done. The head takes the hub's latest, and the store then has it.
    """
    return replace(programme, sweeps=tuple(_pinned(sweep, store) for sweep in programme.sweeps))


def hub_models(sweep: Sweep) -> Iterator[Asked]:
    entries: list[Entry[Any]] = [*sweep.architectures, *sweep.methods]
    for entry in entries:
        given = {name: v for name, v in entry.settings.items() if isinstance(v, tuple)}
        if issubclass(entry.kind, Encoder | PromptingMethod) and None in given.get("url", (None,)):
            usual = entry.kind()
            names = (name for name in given.get("model", (usual.model,)) if not Path(name).is_dir())
            yield from product(names, given.get("revision", (usual.revision,)))


def pinned_address(address: str, file: Path) -> str:
    """Pins an hf:// address to the commit from which one of its files came."""
    commit = re.findall(r"/snapshots/([0-9a-f]{40})/", file.as_posix())[0]
    return re.sub(r"^(hf://(?:datasets/)?[^/@]+/[^/@]+)(@[^/]+)?", rf"\1@{commit}", address)


def _pinned(sweep: Sweep, store: Store | None) -> Sweep:
    wanted = [asked for asked in hub_models(sweep) if asked not in sweep.commits]
    trained = _commits_in(store, sweep.document.name) if store and wanted else {}
    found = {asked: trained.get(asked) or _cached_commit(*asked) for asked in wanted}
    return replace(sweep, commits=sweep.commits | {k: v for k, v in found.items() if v})


def _cached_commit(name: str, revision: str | None) -> str | None:
    model = Model(name, revision, trust_remote_code=False)
    return None if model.needs_network else model.commit


def _commits_in(store: Store, sweep: str) -> dict[Asked, str]:
    """Returns the commits behind the latest results of the sweeps with this name."""
    plans = store.shown_plans()
    for kept in (each for each in store.sweeps() if each.name == sweep):
        # A damaged plan has nothing to offer, and the run writes it again.
        with suppress(InputError):
            plans.append(store.kept(kept.id).read_manifest()[0])
    trials = [t for plan in plans if plan.name == sweep for t in plan.trials if not t.waiting]
    finished = store.finished(dict.fromkeys(trial.stages[0] for trial in trials))
    commits: dict[Asked, str] = {}
    for trial in trials:
        metadata, settings = finished.get(trial.stages[0], {}), trial.settings.values
        for part, setting in (("architecture", "architecture.revision"), ("method", "revision")):
            if (used := metadata.get(part, {})).get("revision") and "model" in used:
                commits.setdefault((used["model"], settings.get(setting)), used["revision"])
    return commits
