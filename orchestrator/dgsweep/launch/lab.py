"""Machines that are always there, and may be shared: Ray's `local` provider."""

import re
import time
from functools import cached_property
from pathlib import Path
from typing import Any

from dgsweep.errors import InputError
from dgsweep.launch.cluster_file import START_COMMANDS, ClusterFile
from dgsweep.launch.lab_workers import LEFT, NEEDS_RSYNC, Workers, stop_script
from dgsweep.launch.messages import JOB_FILE, ClusterJob
from dgsweep.launch.nodes import MAILBOX, STORES
from dgsweep.launch.provider import Provider, plain_name
from dgsweep.launch.ssh import Remote, SshSettings
from dgsweep.launch.store_copy import fetch_store, send_store
from dgsweep.ray_internals import BOOTSTRAP_CONFIG
from dgsweep.store.s3 import S3Location
from dgsweep.store.store import Store

_PLACEHOLDERS = {"HEAD_ADDRESS", "YOUR_LOGIN"}
_FETCHED = "fetched"


class Lab(Provider):
    def __init__(self, cluster: ClusterFile) -> None:
        super().__init__(cluster)
        self._head = cluster.provider.get("external_head_ip") or cluster.provider.get("head_ip", "")
        listed = cluster.provider.setdefault("worker_ips", [])
        self._store = ""
        self._store_to: str | None = None
        workers = listed if isinstance(listed, list) else [None]
        hosts = [self._head, cluster.provider.get("head_ip"), *workers]
        if not all(isinstance(host, str) and re.fullmatch(r"\w[\w.-]*", host) for host in hosts):
            raise cluster.fault("provider needs a head_ip, and worker_ips as a list of addresses")
        if len(set(hosts[1:])) < len(hosts[1:]):
            raise cluster.fault("a machine is listed twice; the head trains without being a worker")
        for command in (command for key in START_COMMANDS for command in cluster.config[key]):
            if "ray stop" in command and command != "ray stop":
                raise cluster.fault("remove `ray stop`, which ends other clusters' processes too")
        if cluster.config.get("cluster_synced_files"):
            raise cluster.fault("the head cannot send cluster_synced_files; use file_mounts")

    def choose_store(self, sweep: str, out: str | None) -> None:
        if out and out.lower().startswith("s3://"):
            self._store = str(S3Location.parse(out))
        else:
            self._store = f"{STORES}/{plain_name(sweep)}"
            self._store_to = Store(out or Path("runs", sweep)).location

    def check(self) -> str:
        auth = self.cluster.config["auth"]
        if left := _PLACEHOLDERS & {self._head, auth["ssh_user"]}:
            raise self.cluster.fault(f"fill in {' and '.join(sorted(left))}")
        if "ssh_private_key" in auth:
            key = Path(auth["ssh_private_key"]).expanduser().absolute()
            if not key.is_file():
                raise self.cluster.fault(f"auth.ssh_private_key: there is no file {key}")
            auth["ssh_private_key"] = str(key)
        try:
            self.head().run(NEEDS_RSYNC)
            rays_file = self.head().read(BOOTSTRAP_CONFIG) or b""
        except ConnectionError as error:
            raise InputError(f"cannot use the head: {error}") from error
        if b"cluster_name" in rays_file and b".dgsweep/" not in rays_file:
            raise InputError(
                f"Ray would replace ~/{BOOTSTRAP_CONFIG} on {self._head}, which belongs to a"
                " cluster that dgsweep did not start; move it away, or choose another head"
            )
        self._workers.check()
        return self._store_to or self._store

    def describe(self, hours: float) -> dict[str, str]:
        on_head = f"~/{self.nodes.home}/{self._store} on the head, copied to {self._store_to}"
        return {
            "Store": on_head if self._store_to else self._store,
            "Head": self.head().login,
            "Workers": self._workers.describe(),
        }

    def prepare(self, config: dict[str, Any], deadline: float) -> dict[str, Any]:
        for note in (JOB_FILE, _FETCHED):
            (self.notes / note).unlink(missing_ok=True)
        if self._store_to:
            Path(self._store_to).mkdir(parents=True, exist_ok=True)
        home = self.nodes.home
        self.head().run(f"umask 077; mkdir -p {home}; rm -rf {home}/{MAILBOX}")
        # Ray's launcher gets the head alone and no key, which it would copy there. Told of the
        # token, it would replace the login's ~/.ray/auth_token; the start commands turn it on.
        alone = {
            "provider": config["provider"] | {"worker_ips": []},
            "min_workers": 0,
            "max_workers": 0,
            "auth": {"ssh_user": config["auth"]["ssh_user"]},
            "auth_mode": "disabled",
        }
        # Ray's newer autoscaler would end the workers, which it did not start.
        older = "export RAY_enable_autoscaler_v2=0"
        starts = {key: [f"{older}; {line}" for line in config[key]] for key in START_COMMANDS}
        return config | alone | starts

    def launcher_ssh_options(self) -> list[str]:
        return self.head().settings.options()

    def start_workers(self, config: dict[str, Any], keys: bytes, deadline: float) -> list[str]:
        self._workers.start(config, keys, deadline)
        seconds = min(60 * self.cluster.settings.wait_minutes, deadline - time.time())
        return list(self._workers.wait(seconds))

    def job_fields(self) -> dict[str, Any]:
        return {
            "store": self._store,
            "store_to": self._store_to,
            "mailbox": MAILBOX,
            "stop_command": self._stop_head(supervisor_too=False),
        }

    def place(self) -> str:
        return self.head().login

    def head(self) -> Remote:
        return Remote(self._head, SshSettings(self.cluster.config["auth"]))

    def is_up(self) -> bool:
        return bool(re.search(r"^\d+$", self.head().run(self.nodes.processes()), re.MULTILINE))

    def read_mail(self, name: str) -> bytes | None:
        return self.head().read(f"{self.nodes.home}/{MAILBOX}/{name}")

    def send_store(self, job: ClusterJob) -> None:
        if job.store_to:
            send_store(Store(job.store_to), self.head(), f"{self.nodes.home}/{job.store}")

    def fetch_store(self, job: ClusterJob) -> None:
        if job.store_to:
            fetch_store(Store(job.store_to), self.head(), f"{self.nodes.home}/{job.store}")
            # Fetching again later would put this plan over that of a newer run here.
            self.notes.mkdir(parents=True, exist_ok=True)
            (self.notes / _FETCHED).touch()

    def down(self) -> list[str]:
        said = self.head().run(self._stop_head(supervisor_too=True)) + self._workers.stop()
        # Whatever ended the job, what it finished must not stay on the head alone.
        if (note := self.notes / JOB_FILE).exists() and not (self.notes / _FETCHED).exists():
            self.fetch_store(ClusterJob.model_validate_json(note.read_bytes()))
        return [line.removeprefix(LEFT) for line in said.splitlines() if line.startswith(LEFT)]

    def kept_after_down(self) -> list[str]:
        return [f"~/{self.nodes.home} on the machines, with the sweep's files and results"]

    def _stop_head(self, supervisor_too: bool) -> str:
        """Returns the script that stops the head. Workers then end by themselves."""
        return f"{stop_script(self.nodes, self._head, supervisor_too)}; {self.nodes.forget_keys()}"

    @cached_property
    def _workers(self) -> Workers:
        hosts = self.cluster.provider["worker_ips"][: self.cluster.config.get("max_workers")]
        return Workers(self.head(), hosts, self.nodes)
