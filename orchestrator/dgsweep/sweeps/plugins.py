"""The methods and architectures that a sweep's plug-ins add."""

import traceback
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType

from dgsweep.errors import InputError
from dgsweep_trainers.catalog import ARCHITECTURES, METHODS
from dgsweep_trainers.plugin_files import Plugin
from dgsweep_trainers.settings import OWN, ArchitectureSettings, Component, MethodSettings


@dataclass
class Catalog:
    architectures: dict[str, type[ArchitectureSettings]] = field(default_factory=ARCHITECTURES.copy)
    methods: dict[str, type[MethodSettings]] = field(default_factory=METHODS.copy)


def plugin_paths(path: str) -> list[Path]:
    """A plug-in's file, and the files in its folder that it imports."""
    return [Path(path).parent / name for name in _loaded(path, is_shipped=False).files]


def catalog_with(paths: Iterable[str], is_shipped: bool = False) -> Catalog:
    """Returns the built-in components and those of these plug-ins.

    `is_shipped` says that the plug-ins are in an exported model's folder.
    """
    catalog = Catalog()
    for path in dict.fromkeys(paths):
        kinds = [kind for kind in _components(path, is_shipped) if "name" in vars(kind)]
        if not kinds:
            raise InputError(
                f"the plug-in {path} defines no method or architecture: it needs a subclass of"
                " ERMSettings, MethodSettings or ArchitectureSettings with a `name`"
            )
        for kind in kinds:
            _check(kind, path)
            known: dict = (
                catalog.methods if issubclass(kind, MethodSettings) else catalog.architectures
            )
            if kind.name in known or kind.name == OWN:
                raise InputError(f"the plug-in {path} uses the name {kind.name!r}, which is taken")
            known[kind.name] = kind
    return catalog


def _loaded(path: str, is_shipped: bool) -> Plugin:
    """Reads and runs a plug-in until running it shows no more of the code that it uses."""
    executed: set[Path] = set()
    plugin, before = _read(path, is_shipped, executed), None
    while plugin != before:
        executed |= _run(plugin).__executed__
        plugin, before = _read(path, is_shipped, executed), plugin
    return plugin


def _read(path: str, is_shipped: bool, executed: set[Path]) -> Plugin:
    try:
        return Plugin.read(Path(path), is_shipped, executed)
    except (OSError, SyntaxError, UnicodeError) as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"cannot read the plug-in {path}: {reason}") from error


def _run(plugin: Plugin) -> ModuleType:
    try:
        return plugin.module()
    except (Exception, SystemExit) as error:
        files = [str(Path(plugin.folder, name)) for name in plugin.files]
        frames = traceback.extract_tb(error.__traceback__)
        places: list[tuple[str | None, int | None]] = [(files[0], 1)]
        places += [(frame.filename, frame.lineno) for frame in frames]
        if isinstance(error, SyntaxError):
            places.append((error.filename, error.lineno))
        file, line = [place for place in places if place[0] in files][-1]
        raise InputError(f"{file}:{line}: {type(error).__name__}: {error}") from error


def _components(path: str, is_shipped: bool) -> list[type[Component]]:
    module = _loaded(path, is_shipped).module()
    values = vars(module).values()
    kinds = (value for value in values if isinstance(value, type) and issubclass(value, Component))
    return list(dict.fromkeys(kind for kind in kinds if kind.__module__ == module.__name__))


def _check(kind: type[Component], path: str) -> None:
    start = f"in the plug-in {path}, {kind.__name__}"
    # Inherited, it would train the parent's method under a new name.
    if "implementation" not in vars(kind):
        raise InputError(f"{start} needs an `implementation`: the class that trains it")
    if issubclass(kind, MethodSettings) and not hasattr(kind, "course"):
        raise InputError(f'{start} needs a `course`, such as "pooled" or "sequential"')
    if required := [name for name, metadata in kind.model_fields.items() if metadata.is_required()]:
        raise InputError(f"{start} needs a default for `{required[0]}`")
    if reserved := {"label", "train"} & kind.model_fields.keys():
        raise InputError(f"{start} cannot have a setting called `{reserved.pop()}`")
