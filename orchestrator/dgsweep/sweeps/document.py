"""A sweep file or preset as plain values, with --set applied and each value's place known."""

import copy
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib.resources import files
from pathlib import Path
from typing import Any

import yaml

from dgsweep.errors import InputError, SettingError, unknown

Place = tuple[str | int, ...]

MAX_BYTES = 1_000_000
_MAX_VALUES = 200_000
_PRESETS = files(__package__) / "presets"


@dataclass
class Document:
    name: str
    origin: str
    # Relative paths in a file start from its folder; those in --set, from the current one.
    folder: Path
    values: dict[str, Any] = field(default_factory=dict)
    lines: dict[Place, int] = field(default_factory=dict)
    overridden: list[Place] = field(default_factory=list)

    def resolve_path(self, place: Place, text: str) -> str:
        folder = Path() if self._override_of(place) else self.folder
        return str((folder / os.path.expanduser(text)).absolute())

    @contextmanager
    def locating_errors(self) -> Iterator[None]:
        """Adds its place in the file, or on the command line, to an error about a setting."""
        try:
            yield
        except SettingError as error:
            raise InputError(f"{self._describe(error.path)}: {error}") from error

    def override(self, assignment: str, defaults: Mapping[str, Any]) -> None:
        key, equals, text = assignment.partition("=")
        if not equals or not key.strip():
            raise InputError(f"--set {assignment}: expected KEY=VALUE, such as train.epochs=3")
        value, _ = _parse(text, f"--set {key}")
        *parents, last = (part.strip().lower() for part in key.split("."))
        if parents and isinstance(defaults.get(parents[0]), list):
            self.values.setdefault(parents[0], copy.deepcopy(defaults[parents[0]]))
        holder: Any = self.values
        place: list[str | int] = []
        for part in parents:
            slot: Any = _slot(holder, part, key)
            current = holder[slot] if isinstance(holder, list) else holder.get(slot)
            if not isinstance(current, dict | list):
                # `cnn` is short for {name: cnn}, so a setting can be added to it.
                holder[slot] = {"name": current} if isinstance(current, str) else {}
            holder = holder[slot]
            place.append(slot)
        slot = _slot(holder, last, key)
        holder[slot] = value
        self.overridden.append((*place, slot))

    def _override_of(self, place: Place) -> Place | None:
        return next((key for key in self.overridden if place[: len(key)] == key), None)

    def _describe(self, place: Place) -> str:
        path = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in place)[1:]
        set_below = any(key[: len(place)] == place for key in self.overridden)
        if self._override_of(place) or (place and set_below and place not in self.lines):
            return f"--set {path}"
        known = (place[:length] for length in range(len(place), 0, -1))
        line = next((f":{self.lines[prefix]}" for prefix in known if prefix in self.lines), "")
        return f"{self.origin}{line}" + (f": {path}" if path else "")


def preset_names() -> list[str]:
    return sorted(Path(entry.name).stem for entry in _PRESETS.iterdir())


def read_document(source: str, overrides: Sequence[str], defaults: Mapping[str, Any]) -> Document:
    path = Path(os.path.expanduser(source))
    if path.is_file():
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{source} is over {MAX_BYTES:,} bytes, too large for a sweep file")
        document, data = Document(path.stem, source, path.parent), path.read_bytes()
    elif source.lower() in preset_names():
        document = Document(source.lower(), f"preset {source}", Path())
        data = (_PRESETS / f"{source.lower()}.yaml").read_bytes()
    else:
        hint = unknown("preset", source, preset_names())
        raise InputError(f"there is no sweep file {source}" + ("" if path.suffix else f"; {hint}"))
    document.values, document.lines = _parse(data, document.origin)
    if not isinstance(document.values, dict):
        raise InputError(f"{document.origin}: expected keys and values, such as `data: demo`")
    for assignment in overrides:
        document.override(assignment, defaults)
    return document


def _slot(holder: Any, part: str, key: str) -> str | int:
    """Where `part` points in a mapping, or in a list, whose entries go by position or name."""
    if isinstance(holder, dict):
        return part
    names = [_entry_name(item) for item in holder]
    if part.isdecimal() and int(part) < len(holder):
        return int(part)
    if names.count(part) > 1:
        raise InputError(f"--set {key}: {part} is listed more than once; give its position, from 0")
    if part not in names:
        raise InputError(f"--set {key}: {unknown('entry', part, names)}")
    return names.index(part)


def _entry_name(item: Any) -> str:
    return str(item.get("label", item.get("name")) if isinstance(item, dict) else item).lower()


def _parse(text: str | bytes, origin: str) -> tuple[Any, dict[Place, int]]:
    """Values with lower-case keys, and the line of each."""
    lines: dict[Place, int] = {}

    def build(node: yaml.Node, place: Place) -> Any:
        lines.setdefault(place, node.start_mark.line + 1)
        if len(lines) > _MAX_VALUES or len(place) > 20:
            raise InputError(f"{origin}: too many values, or an alias that contains itself")
        if isinstance(node, yaml.SequenceNode):
            return [build(item, (*place, index)) for index, item in enumerate(node.value)]
        if not isinstance(node, yaml.MappingNode):
            if node.tag.endswith(":int") and node.value.isdecimal():
                # YAML 1.1 would read 010 as eight.
                return int(node.value)
            plain = node.tag.rpartition(":")[2] in ("int", "float", "bool", "null")
            return loader.construct_object(node) if plain else node.value
        own = [str(key.value).strip().lower() for key, _ in node.value]
        for index, (key, _) in enumerate(node.value):
            if own.index(own[index]) < index:
                raise InputError(f"{origin}:{key.start_mark.line + 1}: {own[index]} is given twice")
        loader.flatten_mapping(node)
        values = {}
        for key, value in node.value:
            name = str(key.value).strip().lower()
            lines[(*place, name)] = key.start_mark.line + 1
            values[name] = build(value, (*place, name))
        return values

    try:
        loader = yaml.SafeLoader(text)
        root = loader.get_single_node()
        return (None if root is None else build(root, ())), lines
    except yaml.MarkedYAMLError as error:
        line = f":{error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"{origin}{line}: not valid YAML: {error.problem}") from error
    except (yaml.YAMLError, ValueError, KeyError, RecursionError) as error:
        reason = str(error).splitlines()[0]
        raise InputError(f"{origin}: not valid YAML in UTF-8 or UTF-16: {reason}") from error
