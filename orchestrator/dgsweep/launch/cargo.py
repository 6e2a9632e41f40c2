"""What a launch sends: the code, the sweep with the files that it names, and the user's keys."""

import copy
import glob
import os
import shlex
import shutil
import tomllib
from importlib import metadata
from importlib.resources import files
from itertools import takewhile
from pathlib import Path
from typing import Any

import yaml
from packaging.requirements import Requirement
from packaging.version import Version
from rich.filesize import decimal

from dgsweep.datasets.cache import file_stamp
from dgsweep.datasets.own.locating import HUB
from dgsweep.datasets.vectors import is_vectors_name
from dgsweep.errors import SECRETS, InputError
from dgsweep.hashing import digest
from dgsweep.launch.nodes import CODE, JOB, KEYS, SHARED
from dgsweep.sweeps.document import Place
from dgsweep.sweeps.sweep import Sweep

_FOR_EVERY_MACHINE = ("HF_TOKEN",)
_FOR_THE_DRIVER = ("WANDB_API_KEY", "WANDB_PROJECT", "WANDB_ENTITY", "WANDB_BASE_URL", "WANDB_MODE")


class Cargo:
    def __init__(self, sweep: Sweep) -> None:
        """Finds the files, and copies nothing yet."""
        self._document = sweep.document
        self.sweep_file = f"{sweep.document.name}.yaml"
        self._values = copy.deepcopy(sweep.document.values)
        # The user's files, by their path under the cluster's home.
        self.files: dict[Path, Path] = {}
        self.origins: dict[str, str] = {}
        self._take_data(sweep)
        self._take_models(sweep)
        self._take_plugins()

    def describe(self) -> str:
        size = decimal(sum(path.stat().st_size for path in self.files.values()))
        parts = ["dgsweep", "the sweep"]
        parts += [f"{len(self.files):,} of your files ({size})"] if self.files else []
        return ", ".join(parts + [name for name in SECRETS if os.environ.get(name)])

    def pack(self, folder: Path) -> None:
        """Lays the cargo out as the cluster's home will hold it."""
        for part, names in ((SHARED, _FOR_EVERY_MACHINE), (JOB, _FOR_THE_DRIVER)):
            (folder / part).mkdir(mode=0o700)
            _write_keys(folder / part / KEYS, names)
        _copy_code(folder / SHARED / CODE)
        (folder / JOB / self.sweep_file).write_text(yaml.safe_dump(self._values, sort_keys=False))
        for place, source in self.files.items():
            (folder / place).parent.mkdir(parents=True, exist_ok=True)
            if place.parts[0] == JOB:
                (folder / place).symlink_to(source)
            else:
                # Ray would send a link as a link.
                shutil.copy2(source, folder / place)

    def _take_data(self, sweep: Sweep) -> None:
        data = self._values["data"]
        path = getattr(sweep.suite, "path", None)
        if path and not path.startswith(HUB):
            moved = {"path": self._take(("data", "path"), path, JOB)}
            self._values["data"] = (data if isinstance(data, dict) else {}) | moved
        if not is_vectors_name(sweep.vectors):
            self._values["vectors"] = self._take(("vectors",), sweep.vectors, JOB)

    def _take_models(self, sweep: Sweep) -> None:
        def is_folder(model: str) -> bool:
            return Path(model).is_absolute() and Path(model).is_dir()

        def models(settings: dict[str, Any]) -> tuple[str, ...]:
            return settings.get("model", ())

        if not any(is_folder(m) for entry in sweep.architectures for m in models(entry.settings)):
            return
        given = self._values["architectures"]
        items = given if isinstance(given, list) else [given]
        self._values["architectures"] = []
        for item, entry in zip(items, sweep.architectures, strict=True):
            # A label can be made from the model's path, which is about to change.
            moved = (item if isinstance(item, dict) else {"name": item}) | {"label": entry.label}
            if names := models(entry.settings):
                moved["model"] = [
                    self._take(entry.place, name, SHARED) if is_folder(name) else name
                    for name in names
                ]
            self._values["architectures"].append(moved)

    def _take_plugins(self) -> None:
        if given := self._values.get("plugins"):
            self._values["plugins"] = [
                self._take(("plugins", index), name, JOB)
                for index, name in enumerate(given if isinstance(given, list) else [given])
            ]

    def _take(self, place: Place, text: str, part: str) -> str:
        """Adds a file, a folder or a pattern's matches, and gives its path from the sweep file."""
        path = Path(os.path.normpath(self._document.resolve_path(place, text)))
        if path.exists():
            root, matches = path.parent, [path]
        else:
            root = Path(*takewhile(lambda name: not glob.has_magic(name), path.parent.parts))
            matches = sorted(root.glob(str(path.relative_to(root))))
        found = [file for match in matches for file in _files_in(match)]
        if not found:
            raise InputError(f"{self._document.origin} names {path}, where there is no file")
        # Named by content, so that nothing from an earlier launch lies among these files.
        home = Path(part, "files", digest([file_stamp(file) for file in found])[:12])
        self.files |= {home / file.relative_to(root): file for file in found}
        moved = str(".." / home / path.relative_to(root))
        self.origins[moved] = str(path)
        return moved


def restore_paths(sweep_file: Path, origins: dict[str, str]) -> None:
    """Points a sweep file that the head wrote at the user's own files."""

    def restored(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: restored(item) for key, item in value.items()}
        if isinstance(value, list):
            return [restored(item) for item in value]
        return next((own for moved, own in origins.items() if str(value).endswith(moved)), value)

    text = sweep_file.read_text()
    if (values := restored(given := yaml.safe_load(text))) != given:
        comments = "".join(takewhile(lambda line: line[0] == "#", text.splitlines(keepends=True)))
        sweep_file.write_text(comments + yaml.safe_dump(values, sort_keys=False))


def pinned_packages() -> list[str]:
    """dgsweep's dependencies, at the versions installed here."""
    pins = []
    for needed in map(Requirement, _requirements()):
        if needed.marker is None or needed.marker.evaluate({"extra": "llm"}):
            # The head serves Ray's Jobs API.
            extras = sorted(needed.extras | ({"default"} if needed.name == "ray" else set()))
            try:
                # A local version, such as torch's +cpu, names a build for this computer.
                version = Version(metadata.version(needed.name)).public
            except metadata.PackageNotFoundError:
                continue
            pins.append(f"{needed.name}{'[' + ','.join(extras) + ']' if extras else ''}=={version}")
    return pins


def _requirements() -> list[str]:
    # An editable install's metadata is as old as the install, and the code sent is today's.
    project = Path(str(files("dgsweep"))).parents[1] / "pyproject.toml"
    about = tomllib.loads(project.read_text()).get("project", {}) if project.is_file() else {}
    if about.get("name") == "dgsweep":
        return about["dependencies"] + about["optional-dependencies"].get("llm", [])
    return metadata.requires("dgsweep") or []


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
    about = f"Metadata-Version: 2.1\nName: dgsweep\nVersion: {metadata.version('dgsweep')}\n"
    (folder / "dgsweep.dist-info" / "METADATA").write_text(about)


def _write_keys(path: Path, names: tuple[str, ...]) -> None:
    """Keys travel in a file, because Ray shows a job's variables and commands in clear."""
    path.touch(mode=0o600)
    given = (name for name in names if os.environ.get(name))
    path.write_text(
        "".join(f"export {name}={shlex.quote(os.environ[name].strip())}\n" for name in given)
    )
