"""Machines that are always there, and may be shared: Ray's `local` provider."""

import re
import shlex
from pathlib import Path
from typing import Any

from dgsweep.errors import InputError
from dgsweep.launch.cluster_file import START_COMMANDS, ClusterFile
from dgsweep.launch.messages import JOB_FILE, Job
from dgsweep.launch.nodes import MAILBOX, STORES
from dgsweep.launch.site import Site, plain_name
from dgsweep.launch.ssh import SSH_OPTIONS, Remote
from dgsweep.store.s3 import S3Location
from dgsweep.store.store import Store

_PLACEHOLDERS = {"HEAD_ADDRESS", "YOUR_LOGIN"}
_LEFT = "left: "
_FETCHED = "fetched"


class Lab(Site):
    def __init__(self, cluster: ClusterFile) -> None:
        super().__init__(cluster)
        self._head = cluster.provider.get("external_head_ip") or cluster.provider.get("head_ip", "")
        self._workers = cluster.provider.setdefault("worker_ips", [])
        self._store = ""
        self._store_to: str | None = None
        workers = self._workers if isinstance(self._workers, list) else [None]
        hosts = [self._head, cluster.provider.get("head_ip"), *workers]
        if not all(isinstance(host, str) and re.fullmatch(r"\w[\w.-]*", host) for host in hosts):
            raise cluster.fault("provider needs a head_ip, and worker_ips as a list of addresses")
        if len(set(hosts[1:])) < len(hosts[1:]):
            raise cluster.fault("a machine is listed twice; the head trains without being a worker")
        for command in (command for key in START_COMMANDS for command in cluster.config[key]):
            if "ray stop" in command and command != "ray stop":
                raise cluster.fault("remove `ray stop`, which ends other clusters' processes too")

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
            self.head().run("command -v rsync >/dev/null || { echo it lacks rsync >&2; exit 1; }")
        except ConnectionError as error:
            raise InputError(f"cannot use the head: {error}") from error
        return self._store_to or self._store

    def describe(self, hours: float) -> dict[str, str]:
        on_head = f"~/{self.nodes.home}/{self._store} on the head, copied to {self._store_to}"
        return {
            "Store": on_head if self._store_to else self._store,
            "Head": self.head().login,
            "Workers": ", ".join(self._workers) or "none; the head trains",
        }

    def prepare(self, config: dict[str, Any], deadline: float) -> dict[str, Any]:
        for note in (JOB_FILE, _FETCHED):
            (self.notes / note).unlink(missing_ok=True)
        if self._store_to:
            Path(self._store_to).mkdir(parents=True, exist_ok=True)
        self.head().run(
            f"umask 077; mkdir -p {self.nodes.home}; rm -rf {self.nodes.home}/{MAILBOX}"
        )
        # Ray 2.61's newer autoscaler never starts the workers of a fixed list of machines.
        older = "export RAY_enable_autoscaler_v2=0"
        return config | {
            key: [f"{older}; {line}" for line in config[key]] for key in START_COMMANDS
        }

    def job_fields(self) -> dict[str, Any]:
        return {
            "store": self._store,
            "store_to": self._store_to,
            "mailbox": MAILBOX,
            "stop_command": self._stop_everywhere(supervisor_too=False),
        }

    def place(self) -> str:
        return self.head().login

    def head(self) -> Remote:
        return Remote(self._head, self.cluster.config["auth"])

    def is_up(self) -> bool:
        return bool(re.search(r"^\d+$", self.head().run(self.nodes.processes()), re.MULTILINE))

    def read_mail(self, name: str) -> bytes | None:
        return self.head().read(f"{self.nodes.home}/{MAILBOX}/{name}")

    def send_store(self, job: Job) -> None:
        if job.store_to and Store(job.store_to).exists():
            place = f"{self.nodes.home}/{job.store}"
            # Only what is named by its content: the folder may hold files of the user's too.
            only = ("--include=/records/***", "--include=/features/***", "--include=/weights/***")
            self.head().send(Path(job.store_to), place, "--ignore-existing", *only, "--exclude=*")

    def fetch_store(self, job: Job) -> None:
        if job.store_to:
            place = f"{self.nodes.home}/{job.store}"
            self.head().run(f"mkdir -p {place}")
            Path(job.store_to).mkdir(parents=True, exist_ok=True)
            self.head().fetch(place, Path(job.store_to), "--exclude=/checkpoints", "--exclude=.*")
            # Fetching again later would put this plan over that of a newer run here.
            self.notes.mkdir(parents=True, exist_ok=True)
            (self.notes / _FETCHED).touch()

    def down(self) -> list[str]:
        lines = self.head().run(self._stop_everywhere(supervisor_too=True)).splitlines()
        # Whatever ended the job, what it finished must not stay on the head alone.
        if (note := self.notes / JOB_FILE).exists() and not (self.notes / _FETCHED).exists():
            self.fetch_store(Job.model_validate_json(note.read_bytes()))
        return [line.removeprefix(_LEFT) for line in lines if line.startswith(_LEFT)]

    def lasting(self) -> list[str]:
        return [f"~/{self.nodes.home} on the machines, with the sweep's files and results"]

    def _stop_everywhere(self, supervisor_too: bool) -> str:
        """Runs on the head, which can reach the workers when this computer cannot."""

        def stop(host: str) -> str:
            return (
                f"{self.nodes.stop(supervisor_too)}; {self.nodes.forget_keys()};"
                f' {self.nodes.processes(supervisor_too)} | sed "s/.*/{_LEFT}process & on {host}/"'
            )

        auth = self.cluster.config["auth"]
        key = ["-i", "~/ray_bootstrap_key.pem"] if "ssh_private_key" in auth else []
        # The head goes first, or its autoscaler would start the workers again.
        lines = [stop(self._head)]
        for worker in self._workers:
            script = shlex.join(["bash", "-c", stop(worker)])
            call = shlex.join(["ssh", *SSH_OPTIONS, *key, f"{auth['ssh_user']}@{worker}", script])
            unreached = f"{_LEFT}any files on {worker}, which the head cannot reach"
            lines.append(f"({call} || echo {shlex.quote(unreached)}) &")
        return "\n".join([*lines, "wait"])
