"""A user's Python file of components. Its source travels with them, so any process can run them.

The file and the modules beside it run inside a package that is named after their content. So an
edit takes effect at once, and two versions can be loaded side by side.
"""

import builtins
import hashlib
import importlib
import linecache
import sys
from dataclasses import dataclass, field
from functools import cached_property
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from pathlib import Path, PurePosixPath
from types import ModuleType
from typing import Any, Self

from dgsweep_trainers.plugin_imports import local_imports, package_digest, source_of

# The digest of each package from elsewhere when this process first ran a plug-in that uses it.
_first_digests: dict[str, str] = {}


@dataclass(frozen=True)
class Plugin:
    file_name: str
    source: str
    # The path and source of each module that it imports from its own folder.
    modules: tuple[tuple[str, str], ...] = ()
    # The name and digest of each of the user's packages that it imports from elsewhere.
    packages: tuple[tuple[str, str], ...] = ()
    folder: str = field(default="", compare=False)

    @classmethod
    def read(cls, path: Path, is_shipped: bool = False) -> Self:
        source, (files, names) = source_of(path), local_imports(path, is_shipped)
        modules = ((file.relative_to(path.parent).as_posix(), source_of(file)) for file in files)
        packages = ((name, package_digest(name)) for name in names)
        return cls(path.name, source, tuple(modules), tuple(packages), str(path.parent))

    @cached_property
    def identity(self) -> str:
        imported = "".join(map(repr, (*self.modules, *self.packages)))
        return hashlib.sha256((self.source + imported).encode()).hexdigest()[:32]

    @property
    def files(self) -> dict[str, str]:
        """The sources that travel, by their paths in its folder."""
        return {self.file_name: self.source} | dict(self.modules)

    def module(self) -> ModuleType:
        importer = _Importer(self)
        if importer.main in sys.modules:
            return sys.modules[importer.main]
        if importer.package not in sys.modules:
            sys.meta_path.insert(0, importer)
        module = importlib.import_module(importer.main)
        for name, digest in self.packages:
            if not digest == package_digest(name) == _first_digests.setdefault(name, digest):
                del sys.modules[importer.main]
                raise ImportError(
                    f"{name} has changed since it was first read, or differs on this machine."
                    f" Start Python again, or keep {name} beside {self.file_name}."
                )
        return module


def plugin_of(kind: type) -> Plugin | None:
    return getattr(sys.modules.get(kind.__module__), "__plugin__", None)


def unpickled(plugin: Plugin, class_name: str, values: dict[str, Any]) -> Any:
    return getattr(plugin.module(), class_name).model_construct(**values)


class _Importer(MetaPathFinder, Loader):
    """Imports one plug-in's modules from the sources that it holds."""

    def __init__(self, plugin: Plugin) -> None:
        self._plugin = plugin
        self.package = f"dgsweep_plugin_{plugin.identity}_{plugin.file_name.encode().hex()}"
        self.main = f"{self.package}.{PurePosixPath(plugin.file_name).stem.replace('.', '_')}"
        # The file of each module. A folder without __init__.py has none.
        self._files: dict[str, str | None] = {self.package: None, self.main: plugin.file_name}
        for file, _ in plugin.modules:
            parts = (self.package, *PurePosixPath(file).with_suffix("").parts)
            for length in range(2, len(parts)):
                self._files.setdefault(".".join(parts[:length]), None)
            self._files[".".join(parts).removesuffix(".__init__")] = file

    def find_spec(
        self, fullname: str, path: object = None, target: object = None
    ) -> ModuleSpec | None:
        if fullname not in self._files:
            return None
        file = self._files[fullname]
        return ModuleSpec(fullname, self, is_package=not file or file.endswith("/__init__.py"))

    def exec_module(self, module: ModuleType) -> None:
        if (file := self._files[module.__name__]) is None:
            return
        source, names = self._plugin.files[file], vars(module)
        names["__plugin__"], names["__file__"] = self._plugin, str(Path(self._plugin.folder, file))
        names["__builtins__"] = vars(builtins) | {"__import__": self._import}
        # So that a traceback on any machine can quote the file's lines.
        linecache.cache[file] = (len(source), None, source.splitlines(keepends=True), file)
        exec(compile(source, file, "exec"), names)

    def _import(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> ModuleType:
        """The `import` statement of the plug-in's modules, which finds its other modules first."""
        top = f"{self.package}.{name.partition('.')[0]}"
        # A plug-in may be named after the library that it imports.
        is_itself = top == self.main == (globals or {}).get("__name__")
        if level or top not in self._files or is_itself:
            return __import__(name, globals, locals, fromlist, level)
        module = __import__(f"{self.package}.{name}", globals, locals, fromlist)
        return module if fromlist else sys.modules[top]
