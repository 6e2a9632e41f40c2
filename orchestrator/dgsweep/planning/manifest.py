"""What the store must know of a sweep to report on it without the sweep file or the data."""

from typing import Any

from dgsweep.datasets.inputs import Inputs
from dgsweep.store.manifest import ArchitectureFacts, Manifest, MethodFacts, SweepKeys
from dgsweep.sweeps.candidates import Pairing
from dgsweep.sweeps.entries import Entry
from dgsweep.sweeps.sweep import Sweep
from dgsweep.wording import shown_name
from dgsweep_trainers.architectures.settings import Encoder
from dgsweep_trainers.plugin_files import plugin_of
from dgsweep_trainers.settings import OWN, ArchitectureSettings, MethodSettings


def empty_manifest(sweep: Sweep, pairs: list[Pairing], inputs: Inputs) -> Manifest:
    """Returns the sweep's manifest, without its trials."""
    return Manifest(
        name=sweep.document.name,
        sweep=SweepKeys(
            data={"name": sweep.suite.name}
            | sweep.suite.model_dump(mode="json", exclude_none=True),
            split=sweep.split.model_dump(),
            vectors=sweep.vectors,
            seeds=list(sweep.seeds),
            plugins=list(sweep.plugins),
            ensembles=list(sweep.ensembles),
        ),
        setups=_setups(pairs, inputs),
        methods={entry.label: _method(entry) for entry in sweep.methods},
        wandb=sweep.wandb,
        data=sweep.suite.name,
        description=sweep.suite.describe(),
        fingerprint=inputs.dataset.fingerprint if inputs.readable else "",
        domains=inputs.dataset.domains if inputs.readable else (),
        labels=inputs.dataset.labels if inputs.readable else (),
        select=tuple(rule.name for rule in sweep.select),
        metric=sweep.metric.name,
        tuning_seeds=sweep.tuning_seeds,
        trials=[],
    )


def plugin_mark(entry: Entry[Any]) -> str:
    plugin = plugin_of(entry.kind)
    return plugin.identity if plugin else ""


def _setups(pairs: list[Pairing], inputs: Inputs) -> dict[str, ArchitectureFacts]:
    entries = [pair.architecture for pair in pairs]
    # Methods with their own networks share a label, which names the vectors if any reads them.
    entries.sort(key=lambda entry: entry.label == OWN and 1 + (entry.kind.reads == "vectors"))
    return {entry.label: _setup(entry, inputs) for entry in entries}


def _setup(entry: Entry[ArchitectureSettings], inputs: Inputs) -> ArchitectureFacts:
    shown, description, mark = "", "No word vectors.", ""
    if issubclass(entry.kind, Encoder):
        given = entry.settings.get("model")
        names = given if isinstance(given, tuple) else (Encoder().model,)
        shown = " or ".join(map(shown_name, names))
        description = f"Encoder: {shown}."
    elif entry.kind.reads == "vectors":
        shown = shown_name(inputs.vectors.source)
        description = f"Word vectors: {shown}."
        mark = inputs.vectors_mark if inputs.readable and not inputs.vectors.size else ""
    name, plugin = entry.kind.name, plugin_mark(entry)
    return ArchitectureFacts(
        name=name, input=shown, description=description, plugin=plugin, vectors=mark
    )


def _method(entry: Entry[MethodSettings]) -> MethodFacts:
    kind, fixed = entry.kind, entry.kind().model_dump()
    for name, values in entry.settings.items():
        fixed[name] = values[0] if isinstance(values, tuple) and len(values) == 1 else None
    return MethodFacts(
        course=kind.course, baselines=kind.baselines, fixed=fixed, plugin=plugin_mark(entry)
    )
