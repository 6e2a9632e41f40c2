"""Refuses sweeps that cannot work or are too large, before any data is read."""

from dgsweep.errors import SettingError
from dgsweep.sweeps.candidates import Pairing
from dgsweep.sweeps.entries import Entry
from dgsweep.sweeps.sweep import Sweep
from dgsweep_trainers.protocols import TrainingProtocol
from dgsweep_trainers.settings import OWN

MAX_TRIALS = 1_000_000


def pairings(sweep: Sweep) -> list[Pairing]:
    """Every architecture with every method, checked."""
    shared = [method for method in sweep.methods if not method.kind.network]
    pairs = [Pairing(sweep, a, m) for a in sweep.architectures for m in shared]
    pairs += [
        Pairing(sweep, Entry(method.kind.network, OWN, {}, {}, method.place), method)
        for method in sweep.methods
        if method.kind.network
    ]
    _check_size(sweep, pairs)
    fewest = min(map(len, sweep.targets.values()))
    for pair in pairs:
        method, architecture, place = pair.method.kind, pair.architecture.kind, pair.method.place
        if method.needs_gates and not architecture.gated:
            message = (
                f"{method.name} needs an architecture with gates; {architecture.name} has none"
            )
            raise SettingError(place, message)
        leaving_out = any(rule.leaves_sources_out for rule in sweep.select)
        if fewest < method.min_sources + leaving_out:
            why = ", one of them for leave-one-out selection" if leaving_out else ""
            needed = method.min_sources + leaving_out
            message = f"{method.name} needs {needed} sources{why}, and a target has {fewest}"
            raise SettingError(place, message)
    return pairs


def _check_size(sweep: Sweep, pairs: list[Pairing]) -> None:
    def cells(protocol: TrainingProtocol) -> int:
        if protocol.has_orderings:
            return sum(map(sweep.orderings.count, sweep.targets.values()))
        return sum(len(protocol.orderings(sources)) for sources in sweep.targets.values())

    tuning = len(sweep.tuning_seeds)
    repeats = len(sweep.seeds) - tuning
    total = sum(
        cells(pair.method.kind.protocol) * (pair.count * tuning + repeats) for pair in pairs
    )
    if total <= MAX_TRIALS:
        return
    count = f"{total:,}" if total < 10**15 else "far more than a million"
    message = f"this sweep has {count} trials, and the limit is {MAX_TRIALS:,}. "
    if any(pair.method.kind.protocol.has_orderings for pair in pairs):
        advice = (
            "Take some orderings with `orderings: {sample: N}`, or use fewer settings or seeds."
        )
        raise SettingError(("orderings",), message + advice)
    raise SettingError((), message + "Use fewer settings or seeds, or `search: {tries: N}`.")
