"""The user's own code that a plug-in imports, found by reading it and not by running it."""

import ast
import hashlib
import importlib.util
import os
import sys
import tokenize
from collections.abc import Iterator
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path

_OURS = ("dgsweep", "dgsweep_trainers")


def source_of(path: Path) -> str:
    with tokenize.open(path) as file:
        return file.read()


def local_imports(path: Path, is_shipped: bool) -> tuple[list[Path], list[str]]:
    """The files beside the plug-in that it imports, however indirectly, and the names of the
    user's other packages: those on the Python path that are not installed, or are editable.

    An installed package hides a file of its name, unless the file `is_shipped` with a model.
    """
    beside, elsewhere, seen, unread = [], [], {path.stem}, [path]
    while unread:
        file = unread.pop()
        for name in sorted(set(_imported_names(file)) - seen):
            seen.add(name)
            places = _places(name)
            is_installed = name in (*sys.stdlib_module_names, *_OURS) or any(
                map(_is_installed, places)
            )
            files = _sources_beside(path.parent, name, may_be_bare_folder=is_shipped or not places)
            if files and (is_shipped or not is_installed):
                beside += files
                unread += files
            elif places and not is_installed:
                elsewhere.append(name)
                unread += _package_sources(name)
    return sorted(beside), sorted(elsewhere)


def package_digest(name: str) -> str:
    state = hashlib.sha256()
    for file in _package_sources(name):
        state.update(hashlib.sha256(file.name.encode() + b"\0" + file.read_bytes()).digest())
    return state.hexdigest()


def _imported_names(file: Path) -> Iterator[str]:
    """Top-level names, also of imports inside functions. Relative ones stay in their package."""
    try:
        nodes = ast.walk(ast.parse(file.read_bytes()))
    except (SyntaxError, ValueError):
        # Importing the file will report this, and it may never be imported.
        return
    for node in nodes:
        match node:
            case ast.Import(names=aliases):
                yield from (alias.name.partition(".")[0] for alias in aliases)
            case (
                ast.ImportFrom(module=str(name), level=0)
                | ast.Call(
                    func=ast.Attribute(attr="import_module") | ast.Name(id="import_module"),
                    args=[ast.Constant(value=str(name))],
                )
            ):
                yield name.partition(".")[0]


def _sources_beside(folder: Path, name: str, may_be_bare_folder: bool) -> list[Path]:
    """A package is taken whole, since it may import its own modules by computed names."""
    package, module = folder / name, folder / f"{name}.py"
    if not (package / "__init__.py").is_file():
        if module.is_file():
            return [module]
        # Python takes a folder without __init__.py only as its last resort.
        if not may_be_bare_folder and package.resolve() not in map(Path.resolve, _places(name)):
            return []
    is_compiled = any(file.name.endswith(tuple(EXTENSION_SUFFIXES)) for file in _files(package))
    return [] if is_compiled else [file for file in _files(package) if file.suffix == ".py"]


def _places(name: str) -> list[Path]:
    """The file or the folders that Python would import under this name."""
    try:
        spec = importlib.util.find_spec(name)
    except (ImportError, ValueError):
        return []
    if spec and spec.submodule_search_locations:
        return list(map(Path, spec.submodule_search_locations))
    return [Path(spec.origin)] if spec and spec.has_location and spec.origin else []


def _is_installed(place: Path) -> bool:
    is_usual = place.parent.name in ("site-packages", "dist-packages")
    return is_usual or any(place.parent.glob("*.dist-info"))


def _package_sources(name: str) -> list[Path]:
    return [file for place in _places(name) for file in _files(place) if file.suffix == ".py"]


def _files(place: Path) -> list[Path]:
    found = [place] if place.is_file() else []
    for folder, folders, names in os.walk(place, followlinks=True):
        folders[:] = [name for name in folders if name.isidentifier()]
        found += [Path(folder, name) for name in names if not name.startswith(".")]
    return sorted(found)
