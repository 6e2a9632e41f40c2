"""The settings that won each cell, as sweeps that run just those."""

import json
from typing import Any

from dgsweep.analysis.evidence import Evidence
from dgsweep.store.manifest import Manifest, Trial
from dgsweep_trainers.settings import OWN


def winning_sweeps(evidence: Evidence) -> list[tuple[str, dict[str, Any]]]:
    """A name and a sweep for each target, architecture and method, and each of its winners."""
    groups: dict[tuple[str, ...], list[Trial]] = {}
    for cell, trials in evidence.study.cells.items():
        if choice := evidence.choice(cell):
            key = (cell.target, cell.architecture, cell.label, choice.settings)
            groups.setdefault(key, []).append(trials[0])
    return [(" ".join(key[:3]), _sweep(evidence, cells, key[3])) for key, cells in groups.items()]


def components_of(manifest: Manifest, trial: Trial) -> dict[str, Any]:
    """The keys of a sweep that trains just the trial's architecture, method and settings."""
    parts: dict[str, dict[str, Any]] = {"": {}, "architecture": {}, "train": {}}
    for name, value in json.loads(trial.settings).items():
        part, _, setting = name.rpartition(".")
        parts[part][setting] = value
    method = {"name": trial.method} | parts[""]
    if trial.architecture == OWN:
        return {"methods": [method | {"train": parts["train"]}]}
    architecture = {"name": manifest.setups[trial.architecture]["name"]} | parts["architecture"]
    return {"architectures": [architecture], "methods": [method], "train": parts["train"]}


def _sweep(evidence: Evidence, cells: list[Trial], settings: str) -> dict[str, Any]:
    manifest, first = evidence.manifest, cells[0]
    course, sources = manifest.methods[first.label]["course"], list(first.sources)
    if course == "each":
        sources = [cell.ordering[0] for cell in cells]
    sweep = manifest.sweep | {
        "targets": [first.target],
        "sources": sources,
        **components_of(manifest, first._replace(settings=settings)),
        "select": list(manifest.select) if len(sources) > 1 else ["source"],
        "metric": manifest.metric,
    }
    if course in ("sequential", "last"):
        sweep["orderings"] = [cell.ordering_rule or list(cell.ordering) for cell in cells]
    return sweep
