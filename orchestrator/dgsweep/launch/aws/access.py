"""Who may reach the instances: a security group and an SSH key of the cluster's own."""

import ipaddress
import urllib.request
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from dgsweep.errors import InputError
from dgsweep.launch.aws.account import Account, tolerating

ADDRESS_SERVICE = "https://checkip.amazonaws.com"
_WIDEST_PREFIX = 8


def address_ranges(given: Iterable[str]) -> list[str]:
    ranges = []
    for text in given:
        try:
            network = ipaddress.IPv4Network(text.strip(), strict=False)
        except ValueError as error:
            raise InputError(
                f"SSH from {text!r}: expected an IPv4 address or range, such as 203.0.113.0/24"
            ) from error
        if network.prefixlen < _WIDEST_PREFIX:
            raise InputError(f"SSH from {text} is much of the internet; give your own range")
        ranges.append(str(network))
    return list(dict.fromkeys(ranges))


def callers_address() -> str:
    try:
        with urllib.request.urlopen(ADDRESS_SERVICE, timeout=10) as answer:
            return f"{ipaddress.IPv4Address(answer.read(64).decode().strip())}/32"
    except (OSError, ValueError) as error:
        raise InputError(
            f"cannot find this computer's public address ({error}); give it with --ssh-from"
        ) from error


class Access:
    def __init__(self, account: Account, cluster: str, key_file: Path) -> None:
        self._account, self.key_file = account, key_file
        self.name = f"dgsweep-{cluster}"

    @property
    def _ec2(self) -> Any:
        return self._account.client("ec2")

    def find_vpc(self, subnets: list[str]) -> str:
        if subnets:
            return self._ec2.describe_subnets(SubnetIds=subnets)["Subnets"][0]["VpcId"]
        found = self._ec2.describe_vpcs(Filters=[{"Name": "is-default", "Values": ["true"]}])
        if not found["Vpcs"]:
            raise InputError(
                f"{self._account.region} has no default VPC; give SubnetIds in each node_config"
            )
        return found["Vpcs"][0]["VpcId"]

    def check_closed(self, groups: list[str]) -> None:
        for group in self._ec2.describe_security_groups(GroupIds=groups)["SecurityGroups"]:
            for rule in group["IpPermissions"]:
                ranges = [entry["CidrIp"] for entry in rule["IpRanges"]]
                ranges += [entry["CidrIpv6"] for entry in rule["Ipv6Ranges"]]
                if any(ipaddress.ip_network(r, False).prefixlen < _WIDEST_PREFIX for r in ranges):
                    raise InputError(
                        f"the security group {group['GroupId']} is open to the internet; without"
                        " SecurityGroupIds, the launch makes one that is not"
                    )

    def create_group(self, vpc: str, ssh_from: list[str]) -> str:
        with tolerating("InvalidGroup.Duplicate"):
            self._ec2.create_security_group(
                GroupName=self.name, VpcId=vpc, Description="A dgsweep cluster"
            )
        self._ec2.get_waiter("security_group_exists").wait(Filters=self._filters(vpc))
        (group,) = self._ec2.describe_security_groups(Filters=self._filters(vpc))["SecurityGroups"]
        group_id = group["GroupId"]
        # An earlier launch may have come from another address.
        if earlier := group["IpPermissions"]:
            self._ec2.revoke_security_group_ingress(GroupId=group_id, IpPermissions=earlier)
        callers = [{"CidrIp": addresses} for addresses in ssh_from]
        rules = [
            {"IpProtocol": "tcp", "FromPort": 22, "ToPort": 22, "IpRanges": callers},
            {"IpProtocol": "-1", "UserIdGroupPairs": [{"GroupId": group_id}]},
        ]
        self._ec2.authorize_security_group_ingress(GroupId=group_id, IpPermissions=rules)
        return group_id

    def delete_group(self) -> None:
        for group in self._ec2.describe_security_groups(Filters=self._filters())["SecurityGroups"]:
            with tolerating("InvalidGroup.NotFound"):
                self._ec2.delete_security_group(GroupId=group["GroupId"])

    def create_key(self) -> None:
        self.delete_key()
        key = self._ec2.create_key_pair(KeyName=self.name, KeyType="ed25519")
        self.key_file.parent.mkdir(parents=True, exist_ok=True)
        self.key_file.touch(mode=0o600)
        self.key_file.write_text(key["KeyMaterial"].rstrip() + "\n")

    def delete_key(self) -> None:
        named = [{"Name": "key-name", "Values": [self.name]}]
        # Under another profile, the file is the key of a cluster that is still up.
        if self._ec2.describe_key_pairs(Filters=named)["KeyPairs"]:
            self._ec2.delete_key_pair(KeyName=self.name)
            self.key_file.unlink(missing_ok=True)

    def _filters(self, vpc: str | None = None) -> list[dict[str, Any]]:
        named = [{"Name": "group-name", "Values": [self.name]}]
        return named + ([{"Name": "vpc-id", "Values": [vpc]}] if vpc else [])
