"""The methods and architectures that a sweep's plug-ins add."""

import tokenize
import traceback
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from dgsweep.errors import InputError
from dgsweep_trainers.catalog import ARCHITECTURES, METHODS
from dgsweep_trainers.plugin_files import Plugin, plugin_of
from dgsweep_trainers.settings import OWN, ArchitectureSettings, Component, MethodSettings


@dataclass
class Catalog:
    architectures: dict[str, type[ArchitectureSettings]] = field(default_factory=ARCHITECTURES.copy)
    methods: dict[str, type[MethodSettings]] = field(default_factory=METHODS.copy)


def catalog_with(paths: Iterable[str]) -> Catalog:
    catalog = Catalog()
    for path in dict.fromkeys(paths):
        kinds = [kind for kind in _components(path) if "name" in vars(kind)]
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


def _components(path: str) -> list[type[Component]]:
    try:
        with tokenize.open(path) as file:
            plugin = Plugin(Path(path).name, file.read())
    except (OSError, SyntaxError, UnicodeError) as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"cannot read the plug-in {path}: {reason}") from error
    try:
        values = vars(plugin.module()).values()
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == plugin.file_name]
        line = lines[-1] if lines else getattr(error, "lineno", 1)
        raise InputError(f"{path}:{line}: {type(error).__name__}: {error}") from error
    kinds = (value for value in values if isinstance(value, type) and issubclass(value, Component))
    return list(dict.fromkeys(kind for kind in kinds if plugin_of(kind) == plugin))


def _check(kind: type[Component], path: str) -> None:
    start = f"in the plug-in {path}, {kind.__name__}"
    # Inherited, it would train the parent's method under a new name.
    if "implementation" not in vars(kind):
        raise InputError(f"{start} needs an `implementation`: the class that trains it")
    if issubclass(kind, MethodSettings) and not hasattr(kind, "course"):
        raise InputError(f'{start} needs a `course`, such as "pooled" or "sequential"')
    if required := [name for name, about in kind.model_fields.items() if about.is_required()]:
        raise InputError(f"{start} needs a default for `{required[0]}`")
    if reserved := {"label", "train"} & kind.model_fields.keys():
        raise InputError(f"{start} cannot have a setting called `{reserved.pop()}`")
