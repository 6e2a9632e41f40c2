"""Workers may use one bucket. The head may also start and end this cluster's instances."""

import json
from typing import Any

from dgsweep.launch.aws.account import Account, tolerating
from dgsweep.launch.aws.instances import CLUSTER_TAG

_POLICY = "dgsweep"
_LAUNCH_PARTS = (
    "image",
    "key-pair",
    "network-interface",
    "security-group",
    "snapshot",
    "spot-instances-request",
    "subnet",
    "volume",
)


class InstanceRoles:
    """Each role has an instance profile of the same name."""

    def __init__(self, account: Account, cluster: str) -> None:
        self._account, self._cluster = account, cluster
        self.head = f"dgsweep-{cluster}-{account.region}-head"
        self.worker = f"dgsweep-{cluster}-{account.region}-worker"

    def create(self, bucket: str) -> None:
        storage = self._storage(bucket)
        self._create(self.worker, storage)
        self._create(self.head, storage + self._scaling())

    def delete(self, name: str) -> None:
        iam = self._account.client("iam")
        with tolerating("NoSuchEntity"):
            iam.remove_role_from_instance_profile(InstanceProfileName=name, RoleName=name)
        with tolerating("NoSuchEntity"):
            iam.delete_instance_profile(InstanceProfileName=name)
        with tolerating("NoSuchEntity"):
            iam.delete_role_policy(RoleName=name, PolicyName=_POLICY)
        with tolerating("NoSuchEntity"):
            iam.delete_role(RoleName=name)

    def _create(self, name: str, statements: list[dict[str, Any]]) -> None:
        iam = self._account.client("iam")
        ec2 = {"Service": "ec2.amazonaws.com"}
        trust = _policy([{"Effect": "Allow", "Principal": ec2, "Action": "sts:AssumeRole"}])
        with tolerating("EntityAlreadyExists"):
            iam.create_role(RoleName=name, AssumeRolePolicyDocument=trust)
        iam.put_role_policy(RoleName=name, PolicyName=_POLICY, PolicyDocument=_policy(statements))
        with tolerating("EntityAlreadyExists"):
            iam.create_instance_profile(InstanceProfileName=name)
        if not iam.get_instance_profile(InstanceProfileName=name)["InstanceProfile"]["Roles"]:
            iam.add_role_to_instance_profile(InstanceProfileName=name, RoleName=name)

    def _storage(self, bucket: str) -> list[dict[str, Any]]:
        arn = f"arn:{self._account.partition}:s3:::{bucket}"
        on_objects = ["s3:GetObject", "s3:PutObject", "s3:DeleteObject", "s3:AbortMultipartUpload"]
        return [_allow(["s3:ListBucket"], [arn]), _allow(on_objects, [f"{arn}/*"])]

    def _scaling(self) -> list[dict[str, Any]]:
        account = self._account
        ec2 = f"arn:{account.partition}:ec2:{account.region}:*"
        instances = [f"{ec2}:instance/*"]
        worker = f"arn:{account.partition}:iam::{account.id}:role/{self.worker}"
        return [
            _allow(["ec2:Describe*"], ["*"]),
            _allow(["ec2:RunInstances"], [f"{ec2}:{part}/*" for part in _LAUNCH_PARTS]),
            _allow(["ec2:RunInstances"], instances, f"aws:RequestTag/{CLUSTER_TAG}", self._cluster),
            _allow(["ec2:CreateTags"], [f"{ec2}:*/*"], "ec2:CreateAction", "RunInstances"),
            _allow(
                ["ec2:CreateTags", "ec2:TerminateInstances"],
                instances,
                f"aws:ResourceTag/{CLUSTER_TAG}",
                self._cluster,
            ),
            _allow(["iam:PassRole"], [worker]),
            # An account's first spot request makes this role.
            _allow(
                ["iam:CreateServiceLinkedRole"], ["*"], "iam:AWSServiceName", "spot.amazonaws.com"
            ),
        ]


def _allow(
    actions: list[str], resources: list[str], key: str | None = None, value: str | None = None
) -> dict[str, Any]:
    condition = {"Condition": {"StringEquals": {key: value}}} if key else {}
    return {"Effect": "Allow", "Action": actions, "Resource": resources, **condition}


def _policy(statements: list[dict[str, Any]]) -> str:
    return json.dumps({"Version": "2012-10-17", "Statement": statements})
