"""A user's Python file of components. Its source travels with them, so any process can run them."""

import hashlib
import os
import sys
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from types import ModuleType
from typing import Any, Self

from dgsweep_trainers.plugin_imports import local_imports, package_digest, source_of
from dgsweep_trainers.plugin_loader import PluginImporter

# The digest of each package from elsewhere when this process first ran a plug-in that uses it.
_first_digests: dict[str, str] = {}


@dataclass(frozen=True)
class Plugin:
    file_name: str
    source: str
    # The path and source of each module that it imports from its own folder.
    modules: tuple[tuple[str, str], ...] = ()
    # The name or path, and the digest, of the user's code that it imports from elsewhere.
    packages: tuple[tuple[str, str], ...] = ()
    folder: str = field(default="", compare=False)

    @classmethod
    def read(cls, path: Path, is_shipped: bool = False, executed: Iterable[Path] = ()) -> Self:
        """Reads a plug-in and the user's code that it imports or is known to have `executed`."""
        path = Path(os.path.normpath(path.absolute()))
        source, (files, names) = source_of(path), local_imports(path, is_shipped, executed)
        modules = ((file.relative_to(path.parent).as_posix(), source_of(file)) for file in files)
        packages = ((name, package_digest(name)) for name in names)
        return cls(path.name, source, tuple(modules), tuple(packages), str(path.parent))

    @cached_property
    def identity(self) -> str:
        imported = "".join(map(repr, (*self.modules, *(digest for _, digest in self.packages))))
        return hashlib.sha256((self.source + imported).encode()).hexdigest()[:32]

    @property
    def files(self) -> dict[str, str]:
        """The sources that travel, by their paths in its folder."""
        return {self.file_name: self.source} | dict(self.modules)

    def module(self) -> ModuleType:
        """Runs the plug-in once for each content and place, so that an edit takes effect."""
        place = hashlib.sha256(ascii((self.folder, self.file_name)).encode()).hexdigest()[:16]
        name = f"dgsweep_plugin_{self.identity}_{place}"
        if name not in sys.modules:
            module = PluginImporter(self.files, Path(self.folder)).run(self.file_name, name)
            self._check_packages()
            vars(module)["__plugin__"] = self
            sys.modules[name] = module
        return sys.modules[name]

    def _check_packages(self) -> None:
        for name, digest in self.packages:
            if not digest == package_digest(name) == _first_digests.setdefault(name, digest):
                raise ImportError(
                    f"{name} has changed since it was first read, or differs on this machine."
                    f" Start Python again, or keep it beside {self.file_name}."
                )


def plugin_of(kind: type) -> Plugin | None:
    return getattr(sys.modules.get(kind.__module__), "__plugin__", None)


def plugins_of(*components: object) -> list[Plugin]:
    """Returns the distinct plug-ins that define these settings, in their order."""
    return list(dict.fromkeys(filter(None, (plugin_of(type(each)) for each in components))))


def unpickled(plugin: Plugin, class_name: str, values: dict[str, Any]) -> Any:
    return getattr(plugin.module(), class_name).model_construct(**values)
