"""A cluster on EC2, with its results and its mailbox on S3."""

import re
import time
from collections.abc import Callable
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from botocore.exceptions import ClientError

from dgsweep.errors import DgsweepError, InputError
from dgsweep.files import write_whole
from dgsweep.launch.aws.access import Access, address_ranges, callers_address
from dgsweep.launch.aws.account import Account, aws_errors, error_code
from dgsweep.launch.aws.bucket import Bucket
from dgsweep.launch.aws.fleet import Fleet
from dgsweep.launch.aws.instances import Instances
from dgsweep.launch.aws.roles import InstanceRoles
from dgsweep.launch.cluster_file import ClusterFile
from dgsweep.launch.messages import STATUS, ClusterJob
from dgsweep.launch.nodes import BIN
from dgsweep.launch.provider import Provider, plain_name
from dgsweep.launch.ssh import Remote, SshSettings, write_ssh_wrapper
from dgsweep.store.s3 import S3Files, S3Location

DOWN_SECONDS = 600.0
_POLL_SECONDS = 5


class Aws(Provider):
    def __init__(self, cluster: ClusterFile) -> None:
        super().__init__(cluster)
        region = cluster.provider.get("region")
        if not isinstance(region, str) or not re.fullmatch(r"[a-z]+(-[a-z]+)+-\d+", region):
            raise cluster.fault("provider.region must be an AWS region, such as us-west-2")
        self._account = Account(region)
        self._instances = Instances(self._account, cluster.name)
        self._roles = InstanceRoles(self._account, cluster.name)
        self._access = Access(self._account, cluster.name, self.notes / "key.pem")
        self._known_hosts = self.notes / "known_hosts"
        self._store = S3Location("", "")
        self._ssh_from: list[str] = []
        self._vpc, self._bucket_is_new = "", False

    @property
    def notes(self) -> Path:
        return super().notes / self._account.region

    @cached_property
    def _fleet(self) -> Fleet:
        """Made on first use, because `down` must work whatever has become of the node types."""
        return Fleet(self.cluster, self._account)

    def choose_store(self, sweep: str, out: str | None) -> None:
        if out and not out.lower().startswith("s3://"):
            raise InputError(
                f"--out {out}: results must outlive the instances, so give s3://BUCKET/FOLDER or"
                " leave it out. --to DIR says where the report goes."
            )
        if bucket := self.cluster.settings.bucket:
            out = out or f"s3://{bucket.removeprefix('s3://')}/{plain_name(sweep)}"
        self._store = S3Location.parse(out) if out else S3Location("", plain_name(sweep))
        self._ssh_from = address_ranges(self.cluster.settings.ssh_from)
        self._check_file()

    @aws_errors()
    def check(self) -> str | None:
        bucket = Bucket(self._account, self._store.bucket or self._default_bucket())
        region = bucket.region()
        self._bucket_is_new = region is None
        if region:
            bucket.check_private()
        self._store = S3Location(bucket.name, self._store.prefix, region or self._account.region)
        self._fleet.look_up()
        if groups := self._listed("SecurityGroupIds"):
            self._access.check_closed(groups)
        else:
            self._vpc = self._access.find_vpc(self._listed("SubnetIds"))
            self._ssh_from = self._ssh_from or [callers_address()]
        return None if self._bucket_is_new else str(self._store)

    def describe(self, hours: float) -> dict[str, str]:
        unnamed = f"dgsweep-ACCOUNT-{self._account.region}"
        store = str(self._store._replace(bucket=self._store.bucket or unnamed))
        ssh_from = ", ".join(self._ssh_from) or "this computer's public address"
        return {
            "Store": store + (", in a new private bucket" if self._bucket_is_new else ""),
            "Region": ", ".join(self.cluster.zones) or self._account.region,
            **self._fleet.describe(hours),
            "SSH from": ", ".join(self._listed("SecurityGroupIds")) or ssh_from,
        }

    @aws_errors()
    def prepare(self, config: dict[str, Any], deadline: float) -> dict[str, Any]:
        if self._bucket_is_new:
            Bucket(self._account, self._store.bucket).create()
        # Emptying the mailbox also proves that the bucket can be written to.
        S3Files(self._mailbox(self._store.bucket)).write(STATUS, b"")
        write_whole(self.notes / "bucket", self._store.bucket.encode())
        # Those of a kept cluster have the last launch's code and time limit.
        self._instances.terminate_workers()
        config, shared = self._fleet.hardened(config, deadline), dict[str, Any]()
        if self._vpc:
            shared["SecurityGroupIds"] = [self._access.create_group(self._vpc, self._ssh_from)]
        if "ssh_private_key" not in config["auth"]:
            if not (self._access.key_file.exists() and self._instances.head()):
                # Instances of an earlier launch would not accept the new key.
                self._instances.terminate(self._instances.remaining())
                self._access.create_key()
            shared["KeyName"] = self._access.name
        config["auth"] = self._auth()
        if self._instances.head():
            # A kept head must have the key that it had when this computer started it.
            self.head().run("true")
        else:
            # EC2 hands out the same addresses again.
            self._known_hosts.unlink(missing_ok=True)
        self._make_head_check_workers(config)
        if not self._fleet.given("IamInstanceProfile"):
            self._roles.create(self._store.bucket)
        for name, node_type in config["available_node_types"].items():
            role = self._roles.head if name == self._fleet.head_type else self._roles.worker
            profile = {"IamInstanceProfile": {"Name": role}}
            node_type["node_config"] = profile | node_type["node_config"] | shared
        return config

    def launcher_ssh_options(self) -> list[str]:
        """Accepts a new host key: after `prepare`, only an instance just started lacks one."""
        return self._ssh_settings().options("accept-new")

    def job_fields(self) -> dict[str, Any]:
        return {
            "store": str(self._store),
            "mailbox": str(self._mailbox(self._store.bucket)),
            "stop_command": self.nodes.stop(supervisor_too=False),
            "region": self._account.region,
            "head_id": self._head_id(),
        }

    def runs_another(self, job: ClusterJob) -> bool:
        return self._head_id() not in (None, job.head_id)

    @aws_errors()
    def place(self) -> str:
        return f"{self._account.region} of AWS account {self._account.id}"

    @aws_errors()
    def _head_id(self) -> str | None:
        return (self._instances.head() or {}).get("InstanceId")

    @aws_errors()
    def head(self) -> Remote:
        head, provider = self._instances.head() or {}, self.cluster.provider
        inside = provider.get("use_internal_ips") and not provider.get("use_external_head_ip")
        if not (address := head.get("PrivateIpAddress" if inside else "PublicIpAddress")):
            raise DgsweepError(f"the cluster {self.cluster.name} has no head to connect to")
        return Remote(address, self._ssh_settings())

    @aws_errors()
    def is_up(self) -> bool:
        return self._instances.head() is not None

    def read_mail(self, name: str) -> bytes | None:
        return S3Files(self._mailbox(self._last_bucket())).read(name)

    @aws_errors()
    def down(self) -> list[str]:
        give_up = time.monotonic() + DOWN_SECONDS
        while (left := self._end_instances()) and time.monotonic() < give_up:
            time.sleep(_POLL_SECONDS)
        if left:
            raise DgsweepError("\n  ".join([f"After {DOWN_SECONDS:g} s, there are still:", *left]))
        removals: dict[str, Callable[[], None]] = {
            f"security group {self._access.name}": self._access.delete_group
        }
        if "ssh_private_key" not in self.cluster.config["auth"]:
            removals[f"key pair {self._access.name}"] = self._access.delete_key
        node_types = self.cluster.config.get("available_node_types", {}).values()
        if not any("IamInstanceProfile" in entry.get("node_config", {}) for entry in node_types):
            for role in (self._roles.head, self._roles.worker):
                removals[f"role {role}"] = partial(self._roles.delete, role)
        for what, remove in removals.items():
            try:
                remove()
            except ClientError as error:
                left.append(f"{what}, which costs nothing: {error}")
        return left

    def kept_after_down(self) -> list[str]:
        note = self.notes / "bucket"
        kept = [f"the bucket {note.read_text()}, with the results"] if note.exists() else []
        # A key is deleted with its cluster, so one that remains points to a cluster that may.
        regions = sorted(key.parent.name for key in self.notes.parent.glob("*/key.pem"))
        others = (region for region in regions if region != self._account.region)
        advice = "set provider.region to end it"
        return kept + [f"any cluster of this name in {region}; {advice}" for region in others]

    def _end_instances(self) -> list[str]:
        """Terminates the instances, and lists what remains. A dying head may start a worker."""
        remaining = self._instances.remaining()
        try:
            self._instances.terminate(remaining)
        except ClientError as error:
            ids = ", ".join(instance["InstanceId"] for instance in remaining)
            raise DgsweepError(f"Cannot terminate {ids}: {error}") from error
        if remaining := self._instances.remaining():
            return [
                f"instance {i['InstanceId']}, {i['InstanceType']}, {i['State']['Name']}"
                for i in remaining
            ]
        try:
            self._access.delete_group()
        except ClientError as error:
            # EC2 lists a new instance late, but knows at once that its group is in use.
            if error_code(error) == "DependencyViolation":
                return [f"security group {self._access.name}, which is in use"]
        return []

    def _check_file(self) -> None:
        cluster, region = self.cluster, self._account.region
        if stray := [zone for zone in cluster.zones if not zone.startswith(region)]:
            raise cluster.fault(f"provider.availability_zone: {stray[0]} is not in {region}")
        for key in ("aws_credentials", "security_group"):
            if key in cluster.provider:
                raise cluster.fault(f"remove provider.{key}; a launch arranges that itself")
        head = cluster.config["available_node_types"].get(self._fleet.head_type, {})
        if head.get("min_workers") or head.get("max_workers"):
            raise cluster.fault(
                "the head's node type cannot have workers; give them a type of their own"
            )
        for name, node in self._fleet.node_configs.items():
            for key in ("SecurityGroupIds", "SubnetIds"):
                if not isinstance(node.get(key, []), list):
                    raise cluster.fault(f"{name}: {key} must be a list")
        for key in ("SecurityGroupIds", "IamInstanceProfile"):
            self._fleet.given(key)
        if bool(self._fleet.given("KeyName")) != ("ssh_private_key" in cluster.config["auth"]):
            raise cluster.fault("auth.ssh_private_key and each node type's KeyName go together")
        needs_range = not (self._ssh_from or self._listed("SecurityGroupIds"))
        if cluster.provider.get("use_internal_ips") and needs_range:
            raise cluster.fault("with use_internal_ips, give your private range with --ssh-from")

    def _listed(self, key: str) -> list[str]:
        nodes = self._fleet.node_configs.values()
        return sorted({item for node in nodes for item in node.get(key, [])})

    def _make_head_check_workers(self, config: dict[str, Any]) -> None:
        """Makes the head learn a worker's host key when it starts it, and refuse any other."""
        there, here = f"~/{self.nodes.home}", self.notes / "head-bin"
        known_hosts = Path(there, "known_hosts")
        write_ssh_wrapper(here, SshSettings({}, known_hosts).options("accept-new"))
        config["file_mounts"][f"{there}/{BIN}"] = str(here)
        config["head_start_ray_commands"].insert(0, f"rm -f {known_hosts}")

    def _ssh_settings(self) -> SshSettings:
        return SshSettings(self._auth(), self._known_hosts)

    def _auth(self) -> dict[str, Any]:
        auth = self.cluster.config["auth"]
        key = Path(auth.get("ssh_private_key", self._access.key_file)).expanduser().absolute()
        return auth | {"ssh_private_key": str(key)}

    def _default_bucket(self) -> str:
        return f"dgsweep-{self._account.id}-{self._account.region}"

    def _last_bucket(self) -> str:
        """Returns the bucket of this computer's last launch, or else the cluster file's."""
        if (note := self.notes / "bucket").exists():
            return note.read_text()
        named = (self.cluster.settings.bucket or "").removeprefix("s3://").partition("/")[0]
        return named or self._default_bucket()

    def _mailbox(self, bucket: str) -> S3Location:
        region = self._account.region
        folder = f".launches/{region}/{self.cluster.name}"
        return S3Location(bucket, folder, self._store.region or region)
