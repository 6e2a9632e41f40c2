"""What a launch needs of the place where a cluster runs."""

import re
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

from dgsweep.datasets.cache import cache_folder
from dgsweep.launch.cluster_file import ClusterFile
from dgsweep.launch.messages import STATUS, ClusterJob, Status
from dgsweep.launch.nodes import Nodes
from dgsweep.launch.ssh import Remote


class Provider(ABC):
    """A kind of place for a cluster. Constructing one contacts nothing."""

    def __init__(self, cluster: ClusterFile) -> None:
        self.cluster = cluster
        self.nodes = Nodes(cluster.name, cluster.settings.environment)

    @property
    def notes(self) -> Path:
        """This computer's folder for the cluster."""
        return cache_folder().absolute() / "clusters" / self.cluster.name

    @abstractmethod
    def choose_store(self, sweep: str, out: str | None) -> None:
        """Settles where results go, or refuses. It contacts nothing."""

    @abstractmethod
    def check(self) -> str | None:
        """Checks access and changes nothing. Returns the store, if it may hold results already."""

    @abstractmethod
    def describe(self, hours: float) -> dict[str, str]:
        """Returns the facts to show before asking the user. There are more after `check`."""

    @abstractmethod
    def prepare(self, config: dict[str, Any], deadline: float) -> dict[str, Any]:
        """Makes what the machines need, and returns the config for Ray's launcher."""

    @abstractmethod
    def launcher_ssh_options(self) -> list[str]:
        """Returns the ssh options with which Ray's launcher must connect to the head."""

    def start_workers(self, config: dict[str, Any], keys: bytes, deadline: float) -> list[str]:
        """Starts the workers that the head will not. Returns a message for each that is missing."""
        return []

    @abstractmethod
    def job_fields(self) -> dict[str, Any]:
        """Returns the fields of the `ClusterJob` that depend on the provider."""

    @abstractmethod
    def head(self) -> Remote: ...

    @abstractmethod
    def is_up(self) -> bool: ...

    @abstractmethod
    def read_mail(self, name: str) -> bytes | None:
        """Reads a file of the head's mailbox. Raises OSError while that cannot be reached."""

    @abstractmethod
    def down(self) -> list[str]:
        """Ends the cluster, and lists what could not be removed. Raises if any of that bills."""

    def kept_after_down(self) -> list[str]:
        """Lists what `down` keeps on purpose."""
        return []

    def send_store(self, job: ClusterJob) -> None:  # noqa: B027
        """Gives the head the results that only this computer has."""

    def fetch_store(self, job: ClusterJob) -> None:  # noqa: B027
        """Brings back the results that only the head has."""

    def status(self) -> Status | None:
        data = self.read_mail(STATUS)
        return Status.model_validate_json(data) if data else None

    def runs_another(self, job: ClusterJob) -> bool:
        """Whether the cluster of this name is up, and is not the one that was given this job."""
        return False

    @abstractmethod
    def place(self) -> str:
        """Names where the cluster runs, for messages."""


def plain_name(sweep: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "_", sweep)
