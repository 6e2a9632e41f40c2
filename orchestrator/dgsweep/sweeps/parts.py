"""A sweep file that lists other sweeps as its `parts`, to be run into one store."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from dgsweep.errors import InputError, SettingError
from dgsweep.sweeps.checking import as_list, check_keys
from dgsweep.sweeps.document import Document, SweepSpec, read_document
from dgsweep.sweeps.effects import check_overrides
from dgsweep.sweeps.sweep import Sweep, apply_override, read_sweep

PARTS = "parts"


@dataclass(frozen=True)
class Programme:
    """What a command is given: one sweep, or several."""

    name: str
    sweeps: tuple[Sweep, ...]
    has_parts: bool


def load_programme(source: SweepSpec, overrides: Sequence[str] = ()) -> Programme:
    document = read_document(source)
    if PARTS not in document.values:
        sweep = read_sweep(document, overrides)
        check_overrides([sweep])
        return Programme(document.name, (sweep,), has_parts=False)
    own = [each for each in overrides if each.lower().partition("=")[0].strip() == PARTS]
    for assignment in own:
        document.override(assignment, {})
    with document.locating_errors():
        check_keys(document.values, [PARTS], ())
        items = enumerate(as_list(document.values[PARTS], (PARTS,)))
        parts = [_part(document, index, item) for index, item in items]
        if len({part.name for part in parts}) < len(parts):
            raise SettingError((PARTS,), "two parts have the same name")
    for assignment in (each for each in overrides if each not in own):
        _override(parts, assignment)
    sweeps = tuple(map(_read_part, parts))
    check_overrides(sweeps)
    return Programme(document.name, sweeps, has_parts=True)


def _read_part(part: Document) -> Sweep:
    try:
        return read_sweep(part)
    except InputError as error:
        raise InputError(f"in the part {part.name}: {error}") from error


def _part(whole: Document, index: int, item: Any) -> Document:
    """A preset, a file, or a sweep written in place with a `name`."""
    place = (PARTS, index)
    if isinstance(item, dict):
        if "name" not in item:
            raise SettingError(place, "needs a `name`")
        values = {key: value for key, value in item.items() if key != "name"}
        lines = {at[2:]: line for at, line in whole.lines.items() if at[:2] == place}
        part = replace(whole, name=str(item["name"]), values=values, lines=lines, overridden={})
    else:
        path = whole.resolve_path(place, str(item))
        part = read_document(path if Path(path).is_file() else str(item))
    if PARTS in part.values:
        raise SettingError(place, "a part cannot have parts")
    return part


def _override(parts: list[Document], assignment: str) -> None:
    """Applies a --set to the part that its key starts with, or else to every part that takes it."""
    first, _, rest = assignment.partition(".")
    if named := [part for part in parts if part.name.lower() == first.strip().lower()]:
        apply_override(named[0], rest)
        return
    errors = []
    for part in parts:
        try:
            apply_override(part, assignment)
        except InputError as error:
            errors.append(error)
    if len(errors) == len(parts):
        raise errors[0]
