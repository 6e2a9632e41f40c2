"""The sweep that `export` trains, and how it differs from what the store has scores of."""

from typing import Any, get_args

from pydantic import ValidationError

from dgsweep.analysis.winners import components_of
from dgsweep.datasets.inputs import Inputs
from dgsweep.errors import InputError
from dgsweep.serving.choice import Choice
from dgsweep.sweeps.candidates import Candidate
from dgsweep.sweeps.effects import check_overrides
from dgsweep.sweeps.entries import Entry
from dgsweep.sweeps.limits import pairings
from dgsweep.sweeps.manifest import plugin_mark
from dgsweep.sweeps.stages import Epochs, StageTree, steps_of
from dgsweep.sweeps.sweep import Sweep, load_sweep
from dgsweep_trainers.architectures.settings import Encoder
from dgsweep_trainers.settings import Settings, TrainSettings

_UNREAD = ("targets", "sources", "orderings", "search", "select", "resources", "wandb", "ensembles")
_WHERE_IT_LIES = {"model", "revision"}


def sweep_to_export(choice: Choice, overrides: list[str]) -> tuple[Sweep, Candidate]:
    """The chosen architecture, method and settings, at the model's commit that was scored."""
    manifest = choice.basis.evidence.manifest
    values: dict[str, Any] = (
        manifest.sweep | components_of(manifest, choice.trial) | {"metric": manifest.metric}
    )
    if commit := _about(choice)["architecture"].get("revision"):
        values["architectures"][0]["revision"] = commit
    sweep = load_sweep(values | {"orderings": {"sample": 1}}, overrides)
    for place, key in sweep.document.overridden.items():
        if place[0] in _UNREAD or (place[0] == "seeds" and len(sweep.seeds) > 1):
            raise InputError(
                f"--set {key} would change nothing: export trains one model, with one seed, on"
                " every labelled domain, in this process"
            )
    check_overrides([sweep])
    with sweep.document.locating_errors():
        candidates = [each for pair in pairings(sweep) for each in pair.candidates()]
    if len(candidates) > 1:
        raise InputError("export trains one model, so --set must give one value and not a list")
    return sweep, candidates[0]


def check_as_scored(choice: Choice, sweep: Sweep, given: Candidate, inputs: Inputs) -> list[str]:
    """Refuses another model, other vectors or other code. Returns the settings that differ.

    A stage's key names all of those, so the scored trial is planned again with what is at hand.
    """
    manifest, trial = choice.basis.evidence.manifest, choice.trial
    setup = manifest.setups[trial.architecture]
    entries: list[Entry[Any]] = [sweep.architectures[0], sweep.methods[0]]
    for facts, entry in zip((setup, manifest.methods[trial.label]), entries, strict=True):
        if "plugin" in facts and facts["plugin"] != plugin_mark(entry).get("plugin"):
            raise _refusal(f"the plug-in of {entry.label}, or code that it imports,")
    tree = StageTree(inputs.named_as(manifest.fingerprint, setup.get("vectors", "")))
    scored = _with_scored_settings(choice, given)
    if scored is None or not any(
        _chain(tree, choice, scored, epochs) == trial.stages for epochs in get_args(Epochs)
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


def _about(choice: Choice) -> dict[str, Any]:
    return choice.basis.evidence.study.record(choice.trial.stages[-1]).about


def _with_scored_settings(choice: Choice, given: Candidate) -> Candidate | None:
    """None if the scored settings are not those of these components."""
    about, manifest = _about(choice), choice.basis.evidence.manifest
    network = about["architecture"]
    if isinstance(given.architecture, Encoder):
        network = network | given.architecture.model_dump(include=_WHERE_IT_LIES)

    def rebuilt(like: Settings, values: dict[str, Any]) -> Any:
        return type(like)(**{k: v for k, v in values.items() if k not in ("name", "train")})

    try:
        method = rebuilt(given.method, components_of(manifest, choice.trial)["methods"][0])
        train = TrainSettings(**about["train"])
        return Candidate(rebuilt(given.architecture, network), method, train, "", False)
    except ValidationError:
        return None


def _chain(tree: StageTree, choice: Choice, scored: Candidate, epochs: Epochs) -> tuple[str, ...]:
    trial, method = choice.trial, scored.method
    steps = steps_of(method, trial.ordering or trial.sources)
    recipes = tree.recipes(scored.architecture, method, scored.train, epochs, len(steps))
    return tree.chain(recipes, steps, trial.seed, trial.target)


def _suspects(given: Candidate, inputs: Inputs) -> str:
    code = f"the code of {given.method.name}"
    if isinstance(given.architecture, Encoder):
        return f"the encoder {given.architecture.model}, or {code},"
    if given.architecture.reads == "vectors":
        return f"the word vectors {inputs.vectors.source}, the network, or {code},"
    return code


def _refusal(what: str) -> InputError:
    return InputError(
        f"{what} has changed since the sweep scored it, so its scores would not be this model's."
        " Restore it, or run the sweep again."
    )
