"""The cluster file's node types: checked, priced, and made to end themselves."""

import copy
import math
from contextlib import suppress
from functools import cache
from typing import Any

from botocore.exceptions import BotoCoreError, ClientError
from botocore.session import get_session
from botocore.validate import ParamValidator

from dgsweep.launch.aws.account import Account, error_code
from dgsweep.launch.aws.prices import on_demand_price, spot_price
from dgsweep.launch.cluster_file import START_COMMANDS, ClusterFile

# After the time limit, the head has this long to post its report and end the cluster in order.
GRACE_MINUTES = 15
# A reboot clears a timer, so cloud-init then sets a short one, which starting Ray replaces.
_TIMERS = f"""#!/bin/sh
shutdown -h +{{minutes}}
mkdir -p /var/lib/cloud/scripts/per-boot && cd /var/lib/cloud/scripts/per-boot
printf '#!/bin/sh\\nshutdown -h +{GRACE_MINUTES}\\n' > dgsweep && chmod +x dgsweep
"""
_FROM_PARAMETER = "resolve:ssm:"
_RAYS_MAX_WORKERS = 2
_REFUSED_KEYS = {
    "UserData": "it carries the time limit; use setup_commands",
    "LaunchTemplate": "its settings cannot be checked; give them in node_config",
    "NetworkInterfaces": "use SubnetIds and SecurityGroupIds",
    "DisableApiTermination": "the cluster could not be ended",
}


class Fleet:
    def __init__(self, cluster: ClusterFile, account: Account) -> None:
        self._cluster, self._account = cluster, account
        self._types: dict[str, Any] = cluster.config.get("available_node_types", {})
        self.head_type = cluster.config.get("head_node_type", "")
        self.node_configs = {name: t.get("node_config", {}) for name, t in self._types.items()}
        self._images: dict[str, dict[str, Any]] = {}
        self._prices: dict[str, float | None] = {}
        if self.head_type not in self._types:
            raise cluster.fault("head_node_type must name one of available_node_types")
        for name, node in self.node_configs.items():
            self._check_keys(name, node)
        head_cpus = self._types[self.head_type].get("resources", {}).get("CPU")
        if head_cpus == 0 and not any(map(self._most, self._workers())):
            raise cluster.fault("nothing could train: the head has CPU: 0 and max_workers is 0")

    def given(self, key: str) -> list[Any]:
        """Returns the node types' values for a key that they must all have or all lack."""
        values = [node[key] for node in self.node_configs.values() if key in node]
        if values and len(values) < len(self.node_configs):
            raise self._cluster.fault(f"give {key} for every node type or for none")
        return values

    def look_up(self) -> None:
        """Checks that the region has the images and instance types, and asks for prices."""
        ec2 = self._account.client("ec2")
        for name, node in self.node_configs.items():
            try:
                ec2.describe_instance_types(InstanceTypes=[node["InstanceType"]])
                if node["ImageId"] not in self._images:
                    self._images[node["ImageId"]] = self._image(name, node["ImageId"])
            except ClientError as error:
                if not error_code(error).startswith(("Invalid", "ParameterNotFound")):
                    raise
                raise self._cluster.fault(f"{name}, in {self._account.region}: {error}") from error
            self._prices[name] = self._price(node)

    def describe(self, hours: float) -> dict[str, str]:
        workers = [f"up to {self._most(name)} × {self._line(name)}" for name in self._workers()]
        total = f"at most {self._max_workers} at once, started as the work needs them"
        facts = {
            "Head": self._line(self.head_type),
            "Workers": "\n".join([total, *workers]) if workers else "none; the head trains",
        }
        if not self._prices:
            return facts | {"Price": "not looked up"}
        each = [
            self._prices[name] or 0 for name in self._workers() for _ in range(self._most(name))
        ]
        hourly = (self._prices[self.head_type] or 0) + sum(sorted(each)[::-1][: self._max_workers])
        unpriced = " and what has no price above" if None in self._prices.values() else ""
        price = (
            f"up to ${hourly:,.2f} an hour and ${hourly * hours:,.2f} in all at today's prices,"
            f" plus storage{unpriced}"
        )
        return facts | {"Price": price if hourly else "AWS gave none"}

    def hardened(self, config: dict[str, Any], deadline: float) -> dict[str, Any]:
        """Encrypts every disk, and gives every instance a timer that needs no other machine."""
        config = copy.deepcopy(config)
        config["provider"]["cache_stopped_nodes"] = False
        # From boot, for an instance whose set-up never finishes. It holds no date, because Ray
        # replaces a kept head whose settings have changed.
        minutes = math.ceil(60 * self._cluster.settings.max_hours) + GRACE_MINUTES
        for node in (entry["node_config"] for entry in config["available_node_types"].values()):
            image = self._images[node["ImageId"]]
            node["ImageId"] = image["ImageId"]
            node["UserData"] = _TIMERS.format(minutes=minutes)
            node["MetadataOptions"] = node.get("MetadataOptions", {}) | {"HttpTokens": "required"}
            _encrypt_disks(node, image)
            if _is_spot(node):
                # A persistent request would replace the instance after the cluster has gone.
                spot = node["InstanceMarketOptions"].setdefault("SpotOptions", {})
                spot["SpotInstanceType"] = "one-time"
                spot["InstanceInterruptionBehavior"] = "terminate"
            else:
                node["InstanceInitiatedShutdownBehavior"] = "terminate"
        left = f"({int(deadline)} - $(date +%s)) / 60 + {GRACE_MINUTES}"
        for key in START_COMMANDS:
            config[key].insert(0, f"left=$(({left})); sudo shutdown -h +$((left > 0 ? left : 0))")
        return config

    @property
    def _max_workers(self) -> int:
        return self._cluster.config.get("max_workers", _RAYS_MAX_WORKERS)

    def _workers(self) -> list[str]:
        return [name for name in self._types if name != self.head_type]

    def _most(self, name: str) -> int:
        return min(self._types[name].get("max_workers", self._max_workers), self._max_workers)

    def _line(self, name: str) -> str:
        node, price = self.node_configs[name], self._prices.get(name)
        market = "spot" if _is_spot(node) else "on demand"
        return f"{node['InstanceType']}, {market}" + (f", ${price:.2f} an hour" if price else "")

    def _check_keys(self, name: str, node: dict[str, Any]) -> None:
        for key in ("InstanceType", "ImageId"):
            if not isinstance(node.get(key), str):
                raise self._cluster.fault(f"the node_config of {name} needs an {key}")
        for key, reason in _REFUSED_KEYS.items():
            if node.get(key):
                raise self._cluster.fault(f"{name} cannot have {key}: {reason}")
        # Ray passes these on unread, so a misspelt worker would fail after the head has started.
        sent = {key: value for key, value in node.items() if key != "SubnetIds"}
        if faults := _faults_in_request({"MinCount": 1, "MaxCount": 1} | sent):
            raise self._cluster.fault(f"the node_config of {name}: {faults}")

    def _image(self, name: str, image_id: str) -> dict[str, Any]:
        if image_id.startswith(_FROM_PARAMETER):
            ssm, parameter = self._account.client("ssm"), image_id.removeprefix(_FROM_PARAMETER)
            image_id = ssm.get_parameter(Name=parameter)["Parameter"]["Value"]
        found = self._account.client("ec2").describe_images(ImageIds=[image_id])["Images"]
        if not found:
            raise self._cluster.fault(f"{name}: {self._account.region} has no image {image_id}")
        return found[0]

    def _price(self, node: dict[str, Any]) -> float | None:
        """Returns dollars an hour, or None if AWS gives no price: a launch does not need one."""
        with suppress(BotoCoreError, ClientError, LookupError, ValueError):
            if _is_spot(node):
                return spot_price(self._account, node["InstanceType"], self._cluster.zones)
            return on_demand_price(self._account, node["InstanceType"])
        return None


def _is_spot(node: dict[str, Any]) -> bool:
    return node.get("InstanceMarketOptions", {}).get("MarketType") == "spot"


def _encrypt_disks(node: dict[str, Any], image: dict[str, Any]) -> None:
    disks = node.setdefault("BlockDeviceMappings", [])
    listed = {disk.get("DeviceName") for disk in disks}
    disks += [
        {"DeviceName": disk["DeviceName"], "Ebs": {"VolumeSize": disk["Ebs"]["VolumeSize"]}}
        for disk in image["BlockDeviceMappings"]
        if "Ebs" in disk and disk["DeviceName"] not in listed
    ]
    for disk in disks:
        if "Ebs" in disk:
            disk["Ebs"] |= {"Encrypted": True, "DeleteOnTermination": True}


def _faults_in_request(request: dict[str, Any]) -> str:
    report = ParamValidator().validate(request, _run_instances_shape()).generate_report()
    return "; ".join(line.partition(", must be one of")[0] for line in report.splitlines())


@cache
def _run_instances_shape() -> Any:
    """Reads the request's shape from botocore's own files, with no credentials or request."""
    return get_session().get_service_model("ec2").operation_model("RunInstances").input_shape
