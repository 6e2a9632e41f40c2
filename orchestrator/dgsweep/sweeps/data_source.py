"""A sweep's `data`: a suite by name, or a path."""

from pathlib import Path
from typing import Any

from dgsweep.datasets.blitzer import is_release
from dgsweep.datasets.own.locating import HUB
from dgsweep.datasets.own.suite import OwnData
from dgsweep.datasets.suite import Suite
from dgsweep.datasets.suites import SUITES, ReviewFolders
from dgsweep.errors import SettingError, choose
from dgsweep.sweeps.checking import checked
from dgsweep.sweeps.document import Document

_PLACE = ("data",)


def read_suite(document: Document) -> Suite:
    name, settings = suite_settings(document)
    kind = SUITES[choose("suite", name, SUITES, _PLACE)]
    if "path" in settings and "path" not in kind.model_fields:
        advice = "for your own data, write `data: FILE` or `--set data=FILE`"
        raise SettingError((*_PLACE, "path"), f"the suite {name} takes no path; {advice}")
    return checked(kind, settings, _PLACE)


def suite_settings(document: Document) -> tuple[Any, dict[str, Any]]:
    """The suite's name and its settings, with any path made absolute."""
    value = document.values.get("data")
    settings = dict(value) if isinstance(value, dict) else {"name": value}
    name = settings.pop("name", None)
    if isinstance(name, str) and name.strip().lower() not in SUITES and _is_path(name, document):
        name, settings = None, {"path": name} | settings
    if isinstance(path := settings.get("path"), str):
        if "://" in path and not path.startswith(HUB):
            raise SettingError((*_PLACE, "path"), f"is a local path or starts with {HUB}")
        if not path.startswith(HUB):
            settings["path"] = path = document.resolve_path((*_PLACE, "path"), path)
        name = name or (ReviewFolders if is_release(Path(path)) else OwnData).name
    if name is None:
        suites = ", ".join(list(SUITES)[:-2])
        raise SettingError(_PLACE, f"needs the name of a suite ({suites}) or one `path`")
    return name, settings


def _is_path(text: str, document: Document) -> bool:
    return bool(set(text) & set("./*")) or Path(document.resolve_path(_PLACE, text)).is_dir()
