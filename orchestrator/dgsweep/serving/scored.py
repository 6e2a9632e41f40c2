"""The sweep that `export` trains, and how it differs from what the store has scores of."""

from dataclasses import replace
from typing import Any, get_args

from pydantic import ValidationError

from dgsweep.analysis.selection import Epochs
from dgsweep.analysis.winners import sweep_of_trial
from dgsweep.datasets.inputs import Inputs
from dgsweep.errors import InputError
from dgsweep.planning.manifest import plugin_mark
from dgsweep.planning.stages import StageTree
from dgsweep.serving.winner import Winner
from dgsweep.sweeps.candidates import Candidate
from dgsweep.sweeps.effects import check_overrides
from dgsweep.sweeps.entries import Entry
from dgsweep.sweeps.pairings import pairings
from dgsweep.sweeps.sweep import Sweep, load_sweep
from dgsweep_trainers.architectures.settings import Encoder
from dgsweep_trainers.catalog import ARCHITECTURES, METHODS
from dgsweep_trainers.settings import OWN, TrainSettings

_UNREAD = ("targets", "sources", "orderings", "search", "select", "resources", "wandb", "ensembles")
_WHERE_IT_LIES = {"model", "revision"}


def sweep_to_export(winner: Winner, overrides: list[str]) -> tuple[Sweep, Candidate]:
    """The chosen architecture, method and settings, at the model's commit that was scored."""
    manifest = winner.evaluation.selected.manifest
    values = sweep_of_trial(manifest, winner.trial)
    if commit := _metadata(winner)["architecture"].get("revision"):
        values["architectures"][0]["revision"] = commit
    # Files that the model does not use may have moved since.
    network = manifest.setups[winner.trial.architecture].name
    is_built_in = winner.arm.architecture == OWN or network in ARCHITECTURES
    if is_built_in and winner.trial.method in METHODS:
        values.pop("plugins", None)
    sweep = load_sweep(values | {"orderings": {"sample": 1}}, overrides)
    for place, key in sweep.document.overridden.items():
        if place[0] in _UNREAD or (place[0] == "seeds" and len(sweep.seeds) > 1):
            raise InputError(
                f"--set {key} would change nothing: export trains one model, with one seed, on"
                " every labelled domain, in this process"
            )
    check_overrides([sweep])
    with sweep.document.locating_errors():
        pairs = pairings(sweep)
        candidates = [each for pair in pairs for each in pair.candidates()]
    if len(candidates) > 1:
        raise InputError("export trains one model, so --set must give one value and not a list")
    if not pairs[0].reads_word_vectors:
        sweep = replace(sweep, vectors="random")
    return sweep, candidates[0]


def check_as_scored(winner: Winner, sweep: Sweep, given: Candidate, inputs: Inputs) -> list[str]:
    """Refuses another model, other vectors or other code. Returns the settings that differ.

    A stage's key names all of those, so the scored trial is planned again with what is at hand.
    """
    manifest, trial = winner.evaluation.selected.manifest, winner.trial
    setup = manifest.setups[trial.architecture]
    entries: list[Entry[Any]] = [sweep.architectures[0], sweep.methods[0]]
    network = _metadata(winner)["architecture"]["name"]
    if (given.method.name, given.architecture.name) != (trial.method, network):
        raise InputError(
            "export trains what the sweep scored; choose it with --method and --architecture"
        )
    for mark, entry in zip(
        (setup.plugin, manifest.methods[trial.label].plugin), entries, strict=True
    ):
        if mark and mark != plugin_mark(entry):
            raise _refusal(f"the plug-in of {entry.label}, or code that it imports,")
    tree = StageTree(inputs.named_as(manifest.fingerprint, setup.vectors))
    scored = _with_scored_settings(winner, given)
    plan = (trial.ordering or trial.sources, trial.seed, trial.target)
    if not scored or trial.stages not in (
        tree.chain(scored, *plan, kept) for kept in get_args(Epochs)
    ):
        raise _refusal(_suspects(given, inputs))
    parts = zip(
        (scored.architecture, scored.method, scored.train),
        (inputs.reading(given.architecture, given.train).architecture, given.method, given.train),
        strict=True,
    )
    return [
        f"{name} {getattr(now, name)} (scored with {value})"
        for then, now in parts
        for name, value in then
        if name not in _WHERE_IT_LIES and value != getattr(now, name)
    ]


def _metadata(winner: Winner) -> dict[str, Any]:
    return winner.evaluation.selected.study.record(winner.trial.stages[-1]).metadata


def _with_scored_settings(winner: Winner, given: Candidate) -> Candidate | None:
    """Returns the candidate with the settings that were scored, or None if they do not fit it."""
    metadata = _metadata(winner)
    network = {name: value for name, value in metadata["architecture"].items() if name != "name"}
    if isinstance(given.architecture, Encoder):
        network = network | given.architecture.model_dump(include=_WHERE_IT_LIES)
    try:
        return replace(
            given,
            architecture=type(given.architecture)(**network),
            method=type(given.method)(**winner.trial.settings.of("method")),
            train=TrainSettings(**metadata["train"]),
        )
    except ValidationError:
        return None


def _suspects(given: Candidate, inputs: Inputs) -> str:
    code = f"dgsweep's code for {given.method.name}"
    if isinstance(given.architecture, Encoder):
        return f"a file of the encoder {given.architecture.model}, or {code},"
    if given.architecture.reads == "vectors":
        return f"the word vectors {inputs.vectors.source}, the network, or {code},"
    return code


def _refusal(what: str) -> InputError:
    return InputError(
        f"{what} has changed since the sweep scored it, so its scores would not be this model's."
        " Restore it, or run the sweep again."
    )
