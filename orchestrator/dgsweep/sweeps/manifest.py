"""What the store must know of a sweep to report on it without the sweep file or the data."""

from typing import Any

from dgsweep.datasets.inputs import Inputs
from dgsweep.store.manifest import Manifest
from dgsweep.sweeps.candidates import Pairing
from dgsweep.sweeps.entries import Entry
from dgsweep.sweeps.sweep import Sweep
from dgsweep.wording import shown_name
from dgsweep_trainers.architectures.settings import Encoder
from dgsweep_trainers.plugin_files import plugin_of
from dgsweep_trainers.settings import OWN, ArchitectureSettings, MethodSettings


def empty_manifest(sweep: Sweep, pairs: list[Pairing], inputs: Inputs) -> Manifest:
    """All but the trials."""
    return Manifest(
        name=sweep.document.name,
        sweep={
            "data": {"name": sweep.suite.name}
            | sweep.suite.model_dump(mode="json", exclude_none=True),
            "split": sweep.split.model_dump(),
            "vectors": sweep.vectors,
            "seeds": list(sweep.seeds),
        }
        | ({"plugins": list(sweep.plugins)} if sweep.plugins else {})
        | ({"ensembles": list(sweep.ensembles)} if sweep.ensembles else {}),
        setups=_setups(pairs, inputs),
        methods={entry.label: _method(entry) for entry in sweep.methods},
        wandb=sweep.wandb.model_dump(),
        data=sweep.suite.name,
        description=sweep.suite.describe(),
        fingerprint=inputs.dataset.fingerprint if inputs.readable else "",
        domains=inputs.dataset.domains if inputs.readable else (),
        labels=inputs.dataset.labels if inputs.readable else (),
        select=sweep.select,
        metric=sweep.metric,
        tuning_seeds=sweep.tuning_seeds,
        trials=[],
    )


def plugin_mark(entry: Entry[Any]) -> dict[str, str]:
    plugin = plugin_of(entry.kind)
    return {"plugin": plugin.identity} if plugin else {}


def _setups(pairs: list[Pairing], inputs: Inputs) -> dict[str, dict[str, str]]:
    entries = [pair.architecture for pair in pairs]
    # Methods with their own networks share a label, which names the vectors if any reads them.
    entries.sort(key=lambda entry: entry.label == OWN and 1 + (entry.kind.reads == "vectors"))
    return {entry.label: _setup(entry, inputs) | plugin_mark(entry) for entry in entries}


def _setup(entry: Entry[ArchitectureSettings], inputs: Inputs) -> dict[str, str]:
    if entry.kind.reads != "vectors":
        return {"name": entry.kind.name, "input": "", "description": "No word vectors."}
    what, names, marks = "Word vectors", (inputs.vectors.source,), {}
    if issubclass(entry.kind, Encoder):
        given = entry.settings.get("model")
        what, names = "Encoder", given if isinstance(given, tuple) else (Encoder().model,)
    elif inputs.readable and not inputs.vectors.size:
        marks = {"vectors": inputs.vectors_mark}
    shown = " or ".join(map(shown_name, names))
    return {"name": entry.kind.name, "input": shown, "description": f"{what}: {shown}."} | marks


def _method(entry: Entry[MethodSettings]) -> dict[str, Any]:
    fixed = entry.kind().model_dump()
    for name, values in entry.settings.items():
        fixed[name] = values[0] if isinstance(values, tuple) and len(values) == 1 else None
    return {
        "course": entry.kind.course,
        "baselines": entry.kind.baselines,
        "fixed": fixed,
    } | plugin_mark(entry)
