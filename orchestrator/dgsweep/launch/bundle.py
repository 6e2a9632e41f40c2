"""What a launch sends: the code, the sweep with the files that it names, and the user's keys."""

import copy
import os
import secrets
import shlex
import shutil
from collections.abc import Callable
from functools import partial
from importlib import metadata
from importlib.resources import files
from itertools import takewhile
from pathlib import Path
from typing import Any

import yaml
from rich.filesize import decimal

from dgsweep.datasets.cache import check_unchanged, file_digests
from dgsweep.datasets.own.locating import HUB
from dgsweep.datasets.own.suite import OwnData
from dgsweep.datasets.vectors import is_vectors_name
from dgsweep.errors import InputError
from dgsweep.hashing import digest
from dgsweep.launch.nodes import CODE, JOB, KEYS, SHARED
from dgsweep.launch.pins import pinned_address
from dgsweep.outputs import is_stored
from dgsweep.sweeps.document import Document
from dgsweep.sweeps.entries import Entry
from dgsweep.sweeps.parts import PARTS, Programme
from dgsweep.sweeps.plugins import plugin_paths
from dgsweep.sweeps.sweep import Sweep
from dgsweep_trainers.redaction import SECRETS
from dgsweep_trainers.settings import PromptingMethod

_FOR_EVERY_MACHINE = ("HF_TOKEN",)
_FOR_THE_DRIVER = ("WANDB_API_KEY", "WANDB_PROJECT", "WANDB_ENTITY", "WANDB_BASE_URL", "WANDB_MODE")


class Bundle:
    def __init__(self, programme: Programme) -> None:
        """Finds the files, and copies nothing yet."""
        self.sweep_file = f"{programme.name}.yaml"
        # The user's files, by their path under the cluster's home.
        self.files: dict[Path, Path] = {}
        self.origins: dict[str, str] = {}
        self._digests: dict[Path, str] = {}
        parts = [self._moved(sweep) for sweep in programme.sweeps]
        self._values: dict[str, Any] = parts[0]
        if programme.has_parts:
            pairs = zip(programme.sweeps, parts, strict=True)
            self._values = {PARTS: [{"name": sweep.document.name} | own for sweep, own in pairs]}
        methods = (entry for sweep in programme.sweeps for entry in sweep.methods)
        kinds = (entry.kind for entry in methods if "url" in entry.settings)
        of_endpoints = {kind.key_variable for kind in kinds if issubclass(kind, PromptingMethod)}
        self._worker_keys = (*_FOR_EVERY_MACHINE, *sorted(of_endpoints))
        # Ray's token, which opens this cluster alone.
        self.token = secrets.token_hex(32)

    def describe(self) -> str:
        size = decimal(sum(path.stat().st_size for path in self.files.values()))
        parts = ["dgsweep", "the sweep"]
        if self.files:
            parts.append(f"{len(self.files):,} of your files ({size})")
        sent = (*self._worker_keys, *_FOR_THE_DRIVER)
        return ", ".join(parts + [n for n in SECRETS if n in sent and os.environ.get(n)])

    def pack(self, folder: Path) -> None:
        """Lays the bundle out in the folder as the cluster's home will hold it."""
        check_unchanged(self._digests)
        for_all = _given(self._worker_keys) | {"RAY_AUTH_TOKEN": self.token}
        for part, keys in ((SHARED, for_all), (JOB, _given(_FOR_THE_DRIVER))):
            (folder / part).mkdir(mode=0o700)
            _write_keys(folder / part / KEYS, keys)
        _copy_code(folder / SHARED / CODE)
        (folder / JOB / self.sweep_file).write_text(yaml.safe_dump(self._values, sort_keys=False))
        for place, source in self.files.items():
            (folder / place).parent.mkdir(parents=True, exist_ok=True)
            if place.parts[0] == JOB:
                (folder / place).symlink_to(source)
            else:
                # Ray would send a link as a link.
                shutil.copy2(source, folder / place)

    def _moved(self, sweep: Sweep) -> dict[str, Any]:
        """Returns the sweep's values, with the paths that its files will have on the head."""
        values, take = copy.deepcopy(sweep.document.values), partial(self._take, sweep.document)
        if path := self._moved_data(sweep):
            given = values["data"] if isinstance(values["data"], dict) else {}
            values["data"] = given | {"path": path}
        if not is_vectors_name(sweep.vectors):
            values["vectors"] = take(sweep.vectors, JOB)
        if sweep.plugins:
            values["plugins"] = [take(path, JOB, plugin_paths(path)) for path in sweep.plugins]
        if sweep.commits:
            values["commits"] = [
                {"model": model, "revision": revision, "commit": commit}
                for (model, revision), commit in sweep.commits.items()
            ]
        for key in ("architectures", "methods"):
            entries: list[Entry[Any]] = getattr(sweep, key)
            if any(_is_folder(model) for entry in entries for model in _models(entry)):
                items = values[key] if isinstance(values[key], list) else [values[key]]
                pairs = zip(items, entries, strict=True)
                values[key] = [_with_moved_models(item, entry, take) for item, entry in pairs]
        return values

    def _moved_data(self, sweep: Sweep) -> str | None:
        """Adds only the data files that the sweep reads, and returns the data's new path."""
        suite = sweep.suite
        if isinstance(suite, OwnData):
            read = suite.files[0]
            if suite.path.startswith(HUB):
                return pinned_address(suite.path, read[0])
            return self._take(sweep.document, suite.path, JOB, read)
        if not (path := getattr(suite, "path", None)):
            return None
        found = _files_in(Path(path))
        own = [file for file in found if not is_stored(Path(path), file.relative_to(path))]
        return self._take(sweep.document, path, JOB, own)

    def _take(
        self, document: Document, absolute: str, part: str, chosen: list[Path] | None = None
    ) -> str:
        """Adds the files at a path, or those `chosen`. Returns the path to use on the head."""
        path = Path(os.path.normpath(absolute))
        root = next(folder for folder in path.parents if folder.is_dir())
        found = _files_in(path) if chosen is None else [Path(os.path.normpath(f)) for f in chosen]
        if not found:
            raise InputError(f"{document.origin} names {path}, where there is no file")
        digests = file_digests(found)
        self._digests |= digests
        # Named by content, so that nothing from an earlier launch lies among these files.
        contents = [(str(file.relative_to(root)), digests[file]) for file in found]
        home = Path(part, "files", digest(contents)[:12])
        self.files |= {home / file.relative_to(root): file for file in found}
        moved = str(".." / home / path.relative_to(root))
        self.origins[moved] = str(path)
        return moved


def _models(entry: Entry[Any]) -> tuple[str, ...]:
    names = entry.settings.get("model")
    return names if isinstance(names, tuple) else ()


def _is_folder(model: str) -> bool:
    return Path(model).is_absolute() and Path(model).is_dir()


def _with_moved_models(item: Any, entry: Entry[Any], take: Callable[[str, str], str]) -> Any:
    # A label can be made from the model's path, which is about to change.
    moved = (item if isinstance(item, dict) else {"name": item}) | {"label": entry.label}
    if names := _models(entry):
        moved["model"] = [take(name, SHARED) if _is_folder(name) else name for name in names]
    return moved


def with_own_paths(sweep_file: bytes, origins: dict[str, str]) -> bytes:
    """Points a sweep file that the head wrote at the user's own files."""

    def restored(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: restored(item) for key, item in value.items()}
        if isinstance(value, list):
            return [restored(item) for item in value]
        return next((own for moved, own in origins.items() if str(value).endswith(moved)), value)

    if (values := restored(given := yaml.safe_load(sweep_file))) == given:
        return sweep_file
    comments = takewhile(lambda line: line.startswith(b"#"), sweep_file.splitlines(keepends=True))
    return b"".join(comments) + yaml.safe_dump(values, sort_keys=False).encode()


def _files_in(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path] if path.is_file() else []
    found = []
    for folder, folders, names in os.walk(path, followlinks=True):
        # Such as .git, which can be larger than the model beside it.
        folders[:] = [name for name in folders if not name.startswith(".")]
        found += [Path(folder, name) for name in names if not name.startswith(".")]
    return sorted(file for file in found if file.is_file())


def _copy_code(folder: Path) -> None:
    for package in ("dgsweep", "dgsweep_trainers"):
        ignore = shutil.ignore_patterns("__pycache__")
        shutil.copytree(str(files(package)), folder / package, ignore=ignore)
    (folder / "dgsweep.dist-info").mkdir()
    fields = f"Metadata-Version: 2.1\nName: dgsweep\nVersion: {metadata.version('dgsweep')}\n"
    (folder / "dgsweep.dist-info" / "METADATA").write_text(fields)


def _given(names: tuple[str, ...]) -> dict[str, str]:
    return {name: os.environ[name].strip() for name in names if os.environ.get(name)}


def _write_keys(path: Path, keys: dict[str, str]) -> None:
    """Writes the keys to a file, because Ray shows a job's variables and commands in clear."""
    path.touch(mode=0o600)
    path.write_text("".join(f"export {name}={shlex.quote(key)}\n" for name, key in keys.items()))
