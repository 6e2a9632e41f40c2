"""A user's Python file of components. Its source travels with them, so any process can run them."""

import hashlib
import linecache
import sys
from dataclasses import dataclass
from functools import cache
from types import ModuleType
from typing import Any


@dataclass(frozen=True)
class Plugin:
    file_name: str
    source: str

    @property
    def identity(self) -> str:
        return hashlib.sha256(self.source.encode()).hexdigest()[:32]

    def module(self) -> ModuleType:
        return _executed(self)


def plugin_of(kind: type) -> Plugin | None:
    return getattr(sys.modules.get(kind.__module__), "__plugin__", None)


def unpickled(plugin: Plugin, class_name: str, values: dict[str, Any]) -> Any:
    return getattr(plugin.module(), class_name).model_construct(**values)


@cache
def _executed(plugin: Plugin) -> ModuleType:
    module = ModuleType(f"dgsweep_plugin_{plugin.identity}_{plugin.file_name.encode().hex()}")
    vars(module)["__plugin__"] = plugin
    sys.modules[module.__name__] = module
    # So that a traceback on any machine can quote the file's lines.
    lines = plugin.source.splitlines(keepends=True)
    linecache.cache[plugin.file_name] = (len(plugin.source), None, lines, plugin.file_name)
    exec(compile(plugin.source, plugin.file_name, "exec"), vars(module))
    return module
