"""Running a plug-in, and the modules beside it, from the sources that it holds."""

import atexit
import builtins
import contextlib
import importlib.util
import io
import shutil
import sys
import tempfile
import tokenize
from collections.abc import Iterator
from importlib.machinery import ModuleSpec, SourceFileLoader
from pathlib import Path, PurePosixPath
from types import CodeType, FrameType, ModuleType
from typing import Any

from dgsweep_trainers.plugin_imports import is_installed, places_of, source_of


def write_sources(folder: Path, files: dict[str, str]) -> None:
    for name, source in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        # It is read back with the encoding that its first lines declare.
        encoding, _ = tokenize.detect_encoding(io.BytesIO(source.encode()).readline)
        (folder / name).write_text(source, encoding)


class PluginImporter:
    """Imports one plug-in's modules under their own names, as pickles and registries need.

    They come first only while the plug-in itself imports, so two plug-ins can each have a
    `utils.py`, and so can the program that loads them.
    """

    def __init__(self, files: dict[str, str], folder: Path) -> None:
        self.files, self._folder = files, _folder_holding(files, folder)
        # The file of each module. A folder without __init__.py has none.
        self._modules: dict[str, str | None] = {}
        for file in list(files)[1:]:
            parts = PurePosixPath(file).with_suffix("").parts
            for length in range(1, len(parts)):
                self._modules.setdefault(".".join(parts[:length]), None)
            self._modules[".".join(parts).removesuffix(".__init__")] = file
        self._loaded: dict[str, ModuleType] = {}
        self._also_elsewhere = {
            name
            for name in self._modules
            if "." not in name and any(place.parent != self._folder for place in places_of(name))
        }

    def run(self, file: str, name: str) -> ModuleType:
        """Runs the main file. Its `__executed__` lists the user's files that ran with it."""
        module = sys.modules[name] = importlib.util.module_from_spec(self._spec(name, file))
        # Only while it loads, because a file that it imported later by name would go unnoticed.
        # The slash tells this entry from any that the plug-in adds itself.
        sys.path.append(entry := f"{self._folder}/")
        try:
            with self._coming_first(), _executed_by(self._folder / file) as executed:
                _Loader(name, self._folder, file, self).exec_module(module)
        finally:
            del sys.modules[name]
            sys.path.remove(entry)
        vars(module)["__executed__"] = executed
        return module

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        return self._spec(name, self._modules[name]) if name in self._modules else None

    def import_statement(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> ModuleType:
        """The `__import__` of the plug-in's modules."""
        is_own = level > 0 or _top(name) in self._modules
        with self._coming_first() if is_own else contextlib.nullcontext():
            return __import__(name, globals, locals, fromlist, level)

    def _spec(self, name: str, file: str | None) -> ModuleSpec:
        if file is None:
            spec = ModuleSpec(name, None)
            spec.submodule_search_locations = [str(self._folder.joinpath(*name.split(".")))]
            return spec
        loader = _Loader(name, self._folder, file, self)
        found = importlib.util.spec_from_file_location(name, loader.path, loader=loader)
        assert found
        return found

    @contextlib.contextmanager
    def _coming_first(self) -> Iterator[None]:
        if self in sys.meta_path:
            yield
            return
        displaced = self._unload()
        sys.modules.update(self._loaded)
        sys.meta_path.insert(0, self)
        try:
            yield
        finally:
            sys.meta_path.remove(self)
            self._loaded = self._unload()
            # A name that nothing else has stays ours, for code that looks a class's module up.
            for modules, is_theirs in ((self._loaded, False), (displaced, True)):
                for name, module in modules.items():
                    if (_top(name) in self._also_elsewhere) == is_theirs:
                        sys.modules[name] = module

    def _unload(self) -> dict[str, ModuleType]:
        names = [name for name in list(sys.modules) if _top(name) in self._modules]
        return {name: sys.modules.pop(name) for name in names}


class _Loader(SourceFileLoader):
    """Compiles the held source, whatever the file or its cached bytecode say by now."""

    def __init__(self, name: str, folder: Path, file: str, importer: PluginImporter) -> None:
        super().__init__(name, str(folder / file))
        self._source, self._import = importer.files[file], importer.import_statement

    def get_code(self, fullname: str) -> CodeType:
        return compile(self._source, self.path, "exec")

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__builtins__"] = vars(builtins) | {"__import__": self._import}
        super().exec_module(module)


def _top(name: str) -> str:
    return name.partition(".")[0]


def _folder_holding(files: dict[str, str], folder: Path) -> Path:
    """Returns the plug-in's folder if it has these sources, and otherwise a copy of them."""
    with contextlib.suppress(OSError, SyntaxError, UnicodeError):
        if all(source_of(folder / name) == source for name, source in files.items()):
            return folder
    copy = Path(tempfile.mkdtemp(prefix="dgsweep-plugin-"))
    atexit.register(shutil.rmtree, copy, ignore_errors=True)
    write_sources(copy, files)
    return copy


@contextlib.contextmanager
def _executed_by(main: Path) -> Iterator[set[Path]]:
    """Collects the user's files that a file runs, even by a computed name or by their path."""
    executed = {main}

    def note(frame: FrameType, event: str, argument: object) -> None:
        if frame.f_code.co_name != "<module>":
            return
        file, caller = Path(frame.f_code.co_filename).absolute(), frame.f_back
        machinery = ("importlib", "runpy", "contextlib", "dgsweep_trainers")
        while caller and _top(caller.f_globals.get("__name__", "")) in machinery:
            caller = caller.f_back
        is_users = caller and Path(caller.f_code.co_filename).absolute() in executed
        if is_users and file.is_file() and not is_installed(file, main.parent):
            executed.add(file)

    before = sys.gettrace()
    sys.settrace(note)
    try:
        yield executed
    finally:
        sys.settrace(before)
