"""A sweep file or preset as plain values, with --set applied and each value's place known."""

import copy
import glob
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib.resources import files
from pathlib import Path
from typing import Any

import yaml

from dgsweep.datasets.opening import encoding_of, is_compressed
from dgsweep.datasets.own.locating import HUB
from dgsweep.datasets.own.sheets import SUFFIXES
from dgsweep.errors import InputError, SettingError, unknown

Place = tuple[str | int, ...]
SweepSpec = str | os.PathLike[str] | Mapping[str, Any]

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
    # The key of the --set that last gave each place its value.
    overridden: dict[Place, str] = field(default_factory=dict)
    # Its `data` before any --set.
    first_data: Any = None

    def resolve_path(self, place: Place, text: str) -> str:
        folder = Path() if self.is_set(place) else self.folder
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
        *parents, last = (part.strip().lower() for part in key.split("."))
        value, _ = _parse(text, f"--set {key}", (*parents, last))
        if parents and isinstance(defaults.get(parents[0]), list):
            self.values.setdefault(parents[0], copy.deepcopy(defaults[parents[0]]))
        self._assign(self.values, (), [*parents, last], value, key)

    def _assign(self, holder: Any, place: Place, parts: list[str], value: Any, key: str) -> None:
        for slot in _slots(holder, parts[0], key, several=len(parts) > 1):
            if len(parts) == 1:
                holder[slot] = copy.deepcopy(value)
                self.overridden[(*place, slot)] = key
                continue
            current = holder[slot] if isinstance(holder, list) else holder.get(slot)
            if not isinstance(current, dict | list):
                # `cnn` is short for {name: cnn}, so a setting can be added to it.
                holder[slot] = {"name": current} if isinstance(current, str) else {}
            self._assign(holder[slot], (*place, slot), parts[1:], value, key)

    def is_set(self, place: Place) -> bool:
        """Whether the value there comes from --set, and not from the file."""
        return any(place[: len(key)] == key for key in self.overridden)

    def _describe(self, place: Place) -> str:
        path = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in place)[1:]
        set_below = any(key[: len(place)] == place for key in self.overridden)
        if self.is_set(place) or (place and set_below and place not in self.lines):
            return f"--set {path}"
        known = (place[:length] for length in range(len(place), 0, -1))
        line = next((f":{self.lines[prefix]}" for prefix in known if prefix in self.lines), "")
        return ": ".join(filter(None, [f"{self.origin}{line}", path]))


def preset_names() -> list[str]:
    return sorted(Path(entry.name).stem for entry in _PRESETS.iterdir())


def read_document(source: SweepSpec) -> Document:
    if isinstance(source, Mapping):
        # Through JSON, so that tuples and paths become what a file could hold.
        values = json.loads(json.dumps(dict(source), default=str))
        parsed = _parse(yaml.safe_dump(values, sort_keys=False), "the sweep")[0]
        return Document("sweep", "", Path(), parsed)
    source = os.fspath(source)
    path = Path(os.path.expanduser(source))
    if source.lower() in preset_names() and not path.is_file():
        document = Document(source.lower(), f"preset {source}", Path())
        text = (_PRESETS / f"{source.lower()}.yaml").read_text("utf-8")
    elif _is_data(source, path):
        return Document(_name_of_data(path), source, Path(), {"data": {"path": source}})
    elif path.is_file():
        document, text = Document(path.stem, source, path.parent), _text_of(path)
    else:
        hint = unknown("preset", source, preset_names())
        raise InputError(f"there is no sweep file {source}" + ("" if path.suffix else f"; {hint}"))
    document.values, document.lines = _parse(text, document.origin)
    if not isinstance(document.values, dict):
        raise InputError(f"{document.origin}: expected keys and values, such as `data: demo`")
    document.first_data = copy.deepcopy(document.values.get("data"))
    return document


def _is_data(source: str, path: Path) -> bool:
    """Says whether this names data and not a sweep file, which may end in .json or .txt."""
    tables = set(SUFFIXES) - {".json", ".txt"}
    is_table = path.suffix.lower() in tables or is_compressed(path)
    is_pattern = glob.has_magic(source) and not path.exists()
    return is_table or is_pattern or path.is_dir() or source.startswith(HUB)


def _name_of_data(path: Path) -> str:
    """Returns the name without its format's suffixes: reviews.2023.csv.gz gives reviews.2023."""
    is_pattern = glob.has_magic(path.name) and not path.exists()
    path = Path(os.path.normpath((path.parent if is_pattern else path).absolute()))
    while not path.is_dir() and (is_compressed(path) or path.suffix.lower() in SUFFIXES):
        path = path.with_suffix("")
    return path.name.lstrip(".") or "data"


def _text_of(path: Path) -> str:
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is over {MAX_BYTES:,} bytes, too large for a sweep file")
    try:
        with path.open("rb") as file:
            return path.read_text(encoding_of(file))
    except ValueError as error:
        raise InputError(f"{path}: not valid YAML: it is not text; save it as UTF-8") from error


def _slots(holder: Any, part: str, key: str, several: bool) -> list[Any]:
    """Where `part` points in a mapping, or in a list, whose entries go by position or label.

    On the way to a setting, a name stands for every entry that has it, such as a method's control.
    """
    if isinstance(holder, dict):
        return [part]
    names = [_entry_name(item) for item in holder]
    if part.isdecimal() and int(part) < len(holder):
        return [int(part)]
    if names.count(part) > 1:
        raise InputError(f"--set {key}: {part} is listed more than once; give its position, from 0")
    kinds = [str(item.get("name")).lower() if isinstance(item, dict) else None for item in holder]
    slots = [at for at, name in enumerate(names) if part == name or (several and part == kinds[at])]
    if not slots:
        raise InputError(f"--set {key}: {unknown('entry', part, names)}")
    return slots


def _entry_name(item: Any) -> str:
    return str(item.get("label", item.get("name")) if isinstance(item, dict) else item).lower()


def _holds_names(place: Place) -> bool:
    """Says whether numbers at this place are names, so that a domain 3.10 does not become 3.1."""
    if place[:1] == ("data",):
        return place[1:2] in (("exclude",), ("labels",), ("unlabelled",))
    return place[:1] in (("targets",), ("sources",), ("orderings",)) and "sample" not in place


def _parse(text: str, origin: str, start: Place = ()) -> tuple[Any, dict[Place, int]]:
    """Values with lower-case keys, and the line of each."""
    lines: dict[Place, int] = {}

    def build(node: yaml.Node, place: Place) -> Any:
        lines.setdefault(place, node.start_mark.line + 1)
        if len(lines) > _MAX_VALUES or len(place) > 20:
            raise InputError(f"{origin}: too many values, or an alias that contains itself")
        if isinstance(node, yaml.SequenceNode):
            return [build(item, (*place, index)) for index, item in enumerate(node.value)]
        if not isinstance(node, yaml.MappingNode):
            if node.tag.endswith((":int", ":float")) and _holds_names((*start, *place)):
                return node.value
            if node.tag.endswith(":int") and node.value.isdecimal():
                # YAML 1.1 would read 010 as eight.
                return int(node.value)
            if node.tag.endswith(":bool") and node.value.lower() in ("yes", "no", "on", "off"):
                # YAML 1.1 would also take the labels yes and no, and Norway's code, for these.
                return node.value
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
        raise InputError(f"{origin}: not valid YAML: {reason}") from error
