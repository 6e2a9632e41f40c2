"""Refuses a --set that nothing in the sweep would read."""

from collections.abc import Iterator, Sequence
from typing import Any

from dgsweep.errors import InputError
from dgsweep.sweeps.candidates import Pairing
from dgsweep.sweeps.document import Place
from dgsweep.sweeps.pairings import pairings
from dgsweep.sweeps.sweep import Sweep
from dgsweep_trainers.architectures.settings import Encoder
from dgsweep_trainers.settings import TrainSettings

_CHECKED = ("vectors", "orderings", "train", "architectures", "methods", "resources", "ensembles")
# All that a method reads of its own `train` if it takes no gradient steps.
_READ_WITHOUT_STEPS = ("max_tokens", "class_weights", "precision")


def check_overrides(sweeps: Sequence[Sweep]) -> None:
    """Refuses each --set that takes effect in none of the entries and parts that it reaches."""
    causes: dict[str, list[str | None]] = {}
    for sweep in sweeps:
        if given := [(place, key) for place, key in _settings_given(sweep) if place[0] in _CHECKED]:
            with sweep.document.locating_errors():
                pairs = pairings(sweep)
                for place, key in given:
                    causes.setdefault(key, []).append(_why_unread(sweep, pairs, place))
    for key, found in causes.items():
        if all(found):
            raise InputError(f"--set {key} would change nothing: {found[0]}")


def _settings_given(sweep: Sweep) -> Iterator[tuple[Place, str]]:
    """Yields the place and key of each setting given, of which `--set train={...}` has several."""
    for place, key in sweep.document.overridden.items():
        value: Any = sweep.document.values
        try:
            for part in place:
                value = value[part]
        except (LookupError, TypeError):
            # A later --set has replaced what held it.
            continue
        if place[-1] == "train" and isinstance(value, dict):
            yield from (((*place, name), f"{key}.{name}") for name in value)
        else:
            yield place, key


def _why_unread(sweep: Sweep, pairs: list[Pairing], place: Place) -> str | None:
    if place[0] == "vectors":
        is_read = any(pair.reads_word_vectors for pair in pairs)
        return None if is_read else "no architecture or method of the sweep reads word vectors"
    if place == ("resources", "workers") and sweep.resources.workers > 1:
        is_read = any(issubclass(pair.architecture.kind, Encoder) for pair in pairs)
        return None if is_read else "only an encoder is trained by several workers"
    if place[0] == "orderings" or (place[0] == "ensembles" and sweep.ensembles == ("orderings",)):
        is_read = any(pair.method.kind.protocol.has_orderings for pair in pairs)
        # Listed orderings also choose the sources.
        is_read |= place[0] == "orderings" and bool(sweep.orderings.listed)
        return None if is_read else "the sweep has no sequential method"
    if place[0] == "architectures" and all(pair.method.kind.network for pair in pairs):
        return "each method of the sweep brings its own network"
    if place[0] == "train":
        return _why_train_is_unread(pairs, ("train",), str(place[1])) if place[1:] else None
    own = [pair for pair in pairs if place[:2] in (pair.architecture.place, pair.method.place)]
    if not own or len(place) < 3:
        return None
    if place[2] == "train":
        return _why_train_is_unread(own, place[:3], str(place[3])) if place[3:] else None
    return _why_overruled(own, str(place[2])) if place[0] == "methods" else None


def _why_train_is_unread(pairs: list[Pairing], holder: Place, name: str) -> str | None:
    readers = [pair for pair in pairs if pair.train_holder(name) == holder]
    if not readers:
        if not any(pair.train_holder(name) for pair in pairs):
            return "no method that it reaches takes gradient steps"
        return f"each entry that it reaches has its own train.{name}"
    if name not in _READ_WITHOUT_STEPS and not any(p.method.kind.takes_steps for p in readers):
        return f"{readers[0].method.label} takes no gradient steps"
    default = TrainSettings.model_fields[name].default
    for pair in readers:
        for candidate in pair.candidates():
            if name in candidate.train.keyed() or getattr(candidate.train, name) == default:
                return None
    return "the feature that it belongs to is off"


def _why_overruled(pairs: list[Pairing], name: str) -> str | None:
    given = pairs[0].method.settings.get(name)
    if not isinstance(given, tuple):
        return None
    is_kept = any(getattr(each.method, name) in given for each in pairs[0].candidates())
    return None if is_kept else f"the other settings of {pairs[0].method.label} overrule it"
