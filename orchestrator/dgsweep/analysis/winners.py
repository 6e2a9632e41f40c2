"""The settings that won each cell, as sweeps that run just those."""

from dataclasses import asdict
from typing import Any

from dgsweep.analysis.selected_runs import SelectedRuns
from dgsweep.store.manifest import Manifest, Trial
from dgsweep_trainers.settings import OWN


def winning_sweeps(selected: SelectedRuns) -> list[tuple[str, dict[str, Any]]]:
    """A name and a sweep for each target, architecture and method, and each of its winners."""
    groups: dict[tuple[str, ...], list[Trial]] = {}
    for cell, trials in selected.study.cells.items():
        if selection := selected.selection(cell):
            key = (cell.target, cell.architecture, cell.label, selection.settings)
            groups.setdefault(key, []).append(trials[0]._replace(settings=selection.settings))
    return [(" ".join(key[:3]), _sweep(selected.manifest, own)) for key, own in groups.items()]


def sweep_of_trial(manifest: Manifest, trial: Trial) -> dict[str, Any]:
    """A sweep of just the trial's architecture, method and settings, on every target."""
    sweep = {key: value for key, value in asdict(manifest.sweep).items() if value}
    sweep["metric"] = manifest.metric
    method, train = {"name": trial.method} | trial.settings.of("method"), trial.settings.of("train")
    if trial.architecture == OWN:
        return sweep | {"methods": [method | {"train": train}]}
    network = {"name": manifest.setups[trial.architecture].name} | trial.settings.of("architecture")
    return sweep | {"architectures": [network], "methods": [method], "train": train}


def _sweep(manifest: Manifest, cells: list[Trial]) -> dict[str, Any]:
    first, protocol = cells[0], manifest.methods[cells[0].label].protocol
    sources = [cell.ordering[0] for cell in cells] if protocol.is_per_source else [*first.sources]
    sweep = sweep_of_trial(manifest, first) | {"targets": [first.target], "sources": sources}
    if len(sources) > 1:
        sweep["select"] = list(manifest.select)
    if protocol.has_orderings:
        sweep["orderings"] = [cell.ordering_rule or list(cell.ordering) for cell in cells]
    return sweep
