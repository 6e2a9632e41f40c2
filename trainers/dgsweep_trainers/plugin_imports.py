"""The user's own code that a plug-in imports, found by reading its import statements."""

import ast
import hashlib
import os
import sys
import sysconfig
import tokenize
from collections.abc import Iterable, Iterator
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path

_OURS = ("dgsweep", "dgsweep_trainers")


def source_of(path: Path) -> str:
    with tokenize.open(path) as file:
        return file.read()


def local_imports(
    path: Path, is_shipped: bool, executed: Iterable[Path]
) -> tuple[list[Path], list[str]]:
    """Returns the files in the plug-in's folder that it imports, however indirectly, and the names
    or paths of the user's code elsewhere: what is not installed, or is editable.

    An installed package hides a file of its name, unless the file `is_shipped` with a model.
    """
    folder = path.parent
    if is_shipped:
        return [file for file in _sources(folder) if file != path], []
    executed = {Path(os.path.normpath(file)) for file in executed if file.is_file()}
    beside = {file for file in executed if file.is_relative_to(folder)}
    elsewhere, seen, unread = [], {path.stem}, [path, *executed]
    while unread:
        for name in set(_imported_names(unread.pop())) - seen:
            seen.add(name)
            if name in sys.stdlib_module_names or name in _OURS:
                continue
            places = places_of(name)
            loaded = getattr(sys.modules.get(name), "__file__", None)
            if any(is_installed(Path(place), folder) for place in ([loaded] if loaded else places)):
                continue
            if files := _sources_beside(folder, name, places):
                beside.update(files)
                unread += files
            elif places:
                elsewhere.append(name)
                unread += _package_sources(name)
    by_path = executed.difference(beside, *map(_package_sources, elsewhere))
    return sorted(beside - {path}), sorted([*elsewhere, *map(str, by_path)])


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


def _sources_beside(folder: Path, name: str, places: list[Path]) -> list[Path]:
    """A package is taken whole, since it may import its own modules by computed names."""
    package, module = folder / name, folder / f"{name}.py"
    if not (package / "__init__.py").is_file():
        if module.is_file():
            return [module]
        # Python takes a folder without __init__.py only as its last resort.
        if places and package.resolve() not in map(Path.resolve, places):
            return []
    is_compiled = any(file.name.endswith(tuple(EXTENSION_SUFFIXES)) for file in _files(package))
    return [] if is_compiled else _sources(package)


def places_of(name: str) -> list[Path]:
    """Returns the file or folders that Python would import under this name, if it had not yet."""
    if Path(name).is_absolute():
        return [Path(name)]
    for finder in sys.meta_path:
        if spec := finder.find_spec(name, None):
            file = [spec.origin] if spec.has_location and spec.origin else []
            return [Path(place).absolute() for place in spec.submodule_search_locations or file]
    return []


def is_installed(place: Path, plugins_folder: Path) -> bool:
    """Says whether a module is Python's, dgsweep's or an installed package's."""
    homes = [sysconfig.get_path("stdlib"), *(str(home) for n in _OURS for home in places_of(n))]
    if any(place.is_relative_to(home) for home in homes):
        return True
    parts = place.parts
    if place.is_relative_to(plugins_folder):
        parts = place.relative_to(plugins_folder).parts
    elif any((place.parent if place.name == "__init__.py" else place).parent.glob("*.dist-info")):
        return True
    return not {"site-packages", "dist-packages"}.isdisjoint(parts)


def _package_sources(name: str) -> list[Path]:
    return [file for place in places_of(name) for file in _sources(place)]


def _sources(place: Path) -> list[Path]:
    return [file for file in _files(place) if file.suffix == ".py"]


def _files(place: Path) -> list[Path]:
    found = [place] if place.is_file() else []
    for folder, folders, names in os.walk(place, followlinks=True):
        folders[:] = [name for name in folders if name.isidentifier()]
        found += [Path(folder, name) for name in names if not name.startswith(".")]
    return sorted(found)
