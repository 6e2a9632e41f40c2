"""A Ray cluster file, checked, with safe values where Ray's defaults are unsafe."""

import difflib
import json
import os
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import jsonschema
import yaml
from pydantic import Field, field_validator

from dgsweep.errors import InputError, SettingError
from dgsweep.launch.templates import cluster_templates
from dgsweep.ray_internals import cluster_schema
from dgsweep.sweeps.checking import as_mapping, checked
from dgsweep_trainers.settings import Settings

MAX_HOURS = 24 * 30
SETUP_COMMANDS = ("setup_commands", "head_setup_commands", "worker_setup_commands")
START_COMMANDS = ("head_start_ray_commands", "worker_start_ray_commands")
_TEMPLATES = {"aws": "aws.yaml", "local": "ssh.yaml"}
_SETTINGS = ("metadata", "dgsweep")
# Ray takes any key in these, so a misspelt one would silently lose its setting.
_OPEN_SECTIONS = {
    "metadata": {"dgsweep"},
    "provider": {"availability_zone", "cache_stopped_nodes", "use_internal_ips", "worker_ips"},
}


class LaunchSettings(Settings):
    """The settings under `metadata: dgsweep:` in a cluster file, which Ray ignores."""

    max_hours: float = Field(12, gt=0, le=MAX_HOURS)
    wait_minutes: float = Field(30, gt=0)
    ssh_from: tuple[str, ...] = ()
    bucket: str | None = None
    # On every machine, the folder whose bin/ has python and ray.
    environment: str = "~/.dgsweep/venv"

    @field_validator("ssh_from", mode="before")
    @classmethod
    def _one_or_several(cls, value: Any) -> Any:
        return tuple(value) if isinstance(value, list) else (value,)


@dataclass(frozen=True)
class ClusterFile:
    origin: str
    config: dict[str, Any]
    settings: LaunchSettings

    @property
    def name(self) -> str:
        return self.config["cluster_name"]

    @property
    def provider(self) -> dict[str, Any]:
        return self.config["provider"]

    @property
    def zones(self) -> list[str]:
        return str(self.provider.get("availability_zone", "")).replace(",", " ").split()

    def overriding(self, **settings: Any) -> "ClusterFile":
        """Returns a copy with the settings that were given on the command line."""
        given = {name: value for name, value in settings.items() if value not in (None, ())}
        if not 0 < given.get("max_hours", 1) <= MAX_HOURS:
            raise InputError(f"--max-hours must be above 0 and at most {MAX_HOURS}")
        return replace(self, settings=self.settings.model_copy(update=given))

    def fault(self, message: str) -> InputError:
        return InputError(f"{self.origin}: {message}")


def read_cluster_file(source: str, to_launch: bool = True) -> ClusterFile:
    """Reads the file. Unless `to_launch`, only its names are checked, so no typo stops `down`."""
    given = _parse(source)
    kind = given["provider"].get("type") if isinstance(given.get("provider"), dict) else None
    if not isinstance(kind, str) or kind not in _TEMPLATES:
        raise InputError(
            f"{source}: expected a Ray cluster file whose provider.type is aws or local."
            " Slurm's file goes to `sbatch`, and KubeRay's to `kubectl apply`."
        )
    # Ray's own defaults would install a nightly build and open the dashboard.
    template = yaml.safe_load((cluster_templates() / _TEMPLATES[kind]).read_bytes())
    config = {key: template[key] for key in ("auth_mode", *SETUP_COMMANDS, *START_COMMANDS)} | given
    if not to_launch:
        _check_names(cluster := ClusterFile(source, config, LaunchSettings()))
        return cluster
    _check_schema(source, config)
    _check_what_ray_lets_pass(source, config)
    try:
        values = as_mapping(config.get("metadata", {}).get("dgsweep"), _SETTINGS)
        cluster = ClusterFile(source, config, checked(LaunchSettings, values, _SETTINGS))
    except SettingError as error:
        raise InputError(f"{source}: {'.'.join(map(str, error.path))}: {error}") from error
    _check_safety(cluster)
    return cluster


def _parse(source: str) -> dict[str, Any]:
    path = Path(os.path.expanduser(source))
    if not path.is_file():
        raise InputError(f"there is no cluster file {source}; `dgsweep init` writes some")
    try:
        # Through JSON, so that node types which share a YAML anchor can be changed one by one.
        values = json.loads(json.dumps(yaml.safe_load(path.read_bytes()), default=str))
    except (yaml.YAMLError, ValueError, TypeError, RecursionError) as error:
        reason = " ".join(str(error).split())
        raise InputError(f"{source} is not a Ray cluster file in YAML: {reason}") from error
    return values if isinstance(values, dict) else {}


def _check_schema(source: str, config: dict[str, Any]) -> None:
    try:
        jsonschema.validate(config, json.loads(cluster_schema()))
    except jsonschema.ValidationError as error:
        place = ".".join(map(str, error.absolute_path))
        raise InputError(f"{source}: {place + ': ' if place else ''}{error.message}") from error


def _check_what_ray_lets_pass(source: str, config: dict[str, Any]) -> None:
    for section, known in _OPEN_SECTIONS.items():
        for key in config.get(section, {}).keys() - known:
            if near := difflib.get_close_matches(key, known, n=1, cutoff=0.8):
                raise InputError(f"{source}: {section}.{key}: did you mean {near[0]!r}?")
    for local in config.get("file_mounts", {}).values():
        if not Path(os.path.expanduser(local)).exists():
            raise InputError(f"{source}: file_mounts: there is no {local}")
    fewest = sum(
        kind.get("min_workers", 0) for kind in config.get("available_node_types", {}).values()
    )
    if fewest > config.get("max_workers", fewest):
        raise InputError(f"{source}: the min_workers add up to more than max_workers")


def _check_names(cluster: ClusterFile) -> None:
    config = cluster.config
    # The name goes into paths, shell commands and the names of AWS roles.
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,23}", str(config.get("cluster_name", ""))):
        raise cluster.fault("cluster_name must be 1 to 24 letters, digits, - and _")
    if not re.fullmatch(r"\w[\w.@-]*", config.get("auth", {}).get("ssh_user", "")):
        raise cluster.fault("auth.ssh_user must be the login on the machines")


def _check_safety(cluster: ClusterFile) -> None:
    _check_names(cluster)
    config = cluster.config
    if config.get("docker"):
        raise cluster.fault("`docker` is not supported; install with setup_commands instead")
    commands = " ".join(command for key in START_COMMANDS for command in config[key])
    if config["auth_mode"] != "token" or re.search(r"RAY_AUTH_MODE=\W?disabled", commands):
        raise cluster.fault("Ray's token must stay on, or whoever reaches Ray can run code on it")
    for host in re.findall(r"--dashboard-host[= ]+['\"]?([^\s'\";]+)", commands):
        if host not in ("127.0.0.1", "localhost"):
            raise cluster.fault(f"--dashboard-host={host} opens the dashboard; use 127.0.0.1")
