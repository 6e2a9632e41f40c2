"""What the machines install: this computer's versions of Python and of dgsweep's dependencies."""

import re
import sys
import tomllib
from importlib import metadata
from importlib.resources import files
from pathlib import Path

from packaging.requirements import Requirement
from packaging.version import Version

# Any other build tag, such as +cpu, describes this computer or exists only here.
_GPU_BUILD = re.compile(r"cu\d+|rocm[\d.]+")
_TORCH_INDEX = "https://download.pytorch.org/whl"


def setup_variables() -> dict[str, str]:
    """Returns the environment variables that a cluster file's set-up commands read."""
    variables = {
        "DGSWEEP_PYTHON": f"{sys.version_info.major}.{sys.version_info.minor}",
        "DGSWEEP_PACKAGES": " ".join(pinned_packages()),
    }
    if build := _gpu_build("torch"):
        # Only PyTorch's own index has tagged builds.
        variables |= {"UV_TORCH_BACKEND": build, "PIP_EXTRA_INDEX_URL": f"{_TORCH_INDEX}/{build}"}
    return variables


def pinned_packages() -> list[str]:
    pins = []
    for needed in map(Requirement, _requirements()):
        if needed.marker is None or needed.marker.evaluate({"extra": "llm"}):
            # The head serves Ray's Jobs API.
            extras = sorted(needed.extras | ({"default"} if needed.name == "ray" else set()))
            try:
                version = Version(metadata.version(needed.name))
            except metadata.PackageNotFoundError:
                continue
            name = f"{needed.name}[{','.join(extras)}]" if extras else needed.name
            pins.append(f"{name}=={version if _gpu_build(needed.name) else version.public}")
    return pins


def _gpu_build(package: str) -> str | None:
    tag = Version(metadata.version(package)).local or ""
    return tag if _GPU_BUILD.fullmatch(tag) else None


def _requirements() -> list[str]:
    # An editable install's metadata is as old as the install, and the code sent is today's.
    file = Path(str(files("dgsweep"))).parents[1] / "pyproject.toml"
    project = tomllib.loads(file.read_text()).get("project", {}) if file.is_file() else {}
    if project.get("name") == "dgsweep":
        return project["dependencies"] + project["optional-dependencies"].get("llm", [])
    return metadata.requires("dgsweep") or []
