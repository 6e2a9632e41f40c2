"""The sweeps that a store holds beside the one last run."""

from collections.abc import Collection, Sequence
from datetime import datetime

from dgsweep.errors import InputError
from dgsweep.store.manifest import KeptSweep
from dgsweep.store.store import Store
from dgsweep.wording import counted, listed

_METHODS_SHOWN = 6


def chosen_parts(store: Store, wanted: Sequence[str]) -> tuple[str | None, list[Store]]:
    """Returns what `Store.parts` does, but for the sweeps with these ids or names, if any."""
    if not wanted or not store.exists():
        return store.parts()
    sweeps = store.sweeps()
    return None, [store.kept(_id_of(name, sweeps, store)) for name in dict.fromkeys(wanted)]


def other_sweeps(store: Store, shown: Collection[str]) -> list[str]:
    """Lines that list the sweeps whose ids are not among these."""
    others = [sweep for sweep in store.sweeps() if sweep.id not in shown]
    heading = ["The store also holds these sweeps, which --sweep ID shows:"] if others else []
    return [*heading, *map(_line, others)]


def _id_of(name: str, sweeps: list[KeptSweep], store: Store) -> str:
    matches = [sweep for sweep in sweeps if name in (sweep.id, sweep.name)]
    if len(matches) == 1:
        return matches[0].id
    problem = "several sweeps" if matches else "no sweep"
    lines = [f"{store.location} has {problem} called {name!r}. Give one of these ids:"]
    if not sweeps:
        lines = [f"{store.location} has no sweep but the last one run; leave out --sweep"]
    raise InputError("\n".join([*lines, *map(_line, matches or sweeps)]))


def _line(sweep: KeptSweep) -> str:
    when = ""
    if sweep.last_run:
        when = f"; run {datetime.fromisoformat(sweep.last_run).astimezone():%Y-%m-%d %H:%M}"
    trials = f"{counted(sweep.trials, 'trial')} of {listed(sweep.methods, _METHODS_SHOWN)}"
    return f"  {sweep.id}  {sweep.name}: {trials} on {sweep.description}{when}"
