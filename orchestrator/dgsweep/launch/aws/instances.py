"""The instances of one cluster, known by the tag that Ray gives them."""

from typing import Any

from dgsweep.launch.aws.account import Account

CLUSTER_TAG = "ray-cluster-name"
_HEAD_TAG = {"Key": "ray-node-type", "Value": "head"}
_STATES = ["pending", "running", "shutting-down", "stopping", "stopped"]


class Instances:
    def __init__(self, account: Account, cluster: str) -> None:
        self._account, self._cluster = account, cluster

    def remaining(self) -> list[dict[str, Any]]:
        filters = [
            {"Name": f"tag:{CLUSTER_TAG}", "Values": [self._cluster]},
            {"Name": "instance-state-name", "Values": _STATES},
        ]
        pages = self._account.client("ec2").get_paginator("describe_instances")
        return list(pages.paginate(Filters=filters).search("Reservations[].Instances[]"))

    def head(self) -> dict[str, Any] | None:
        alive = (i for i in self.remaining() if i["State"]["Name"] in ("pending", "running"))
        return next((instance for instance in alive if _HEAD_TAG in instance["Tags"]), None)

    def terminate(self, instances: list[dict[str, Any]]) -> None:
        if ids := [i["InstanceId"] for i in instances if i["State"]["Name"] != "shutting-down"]:
            self._account.client("ec2").terminate_instances(InstanceIds=ids)

    def terminate_workers(self) -> None:
        self.terminate([i for i in self.remaining() if _HEAD_TAG not in i["Tags"]])

    def terminate_from_head(self) -> None:
        """Terminates the workers, and then the head with any worker that was still starting."""
        self.terminate_workers()
        self.terminate(self.remaining())
