"""The sweep as a job on the head's own Ray."""

import re
import secrets
import shlex
import sys
from dataclasses import dataclass
from pathlib import Path

from dgsweep.launch.nodes import JOB, KEYS


@dataclass(frozen=True)
class Machines:
    count: int
    cpus: float
    gpus: float
    work_waits: bool
    # The autoscaler's latest reason for not getting a machine.
    refusal: str | None

    def describe(self) -> str:
        return f"{self.count} up, with {self.cpus:g} CPUs and {self.gpus:g} GPUs for training"


class RayJob:
    def __init__(self, address: str, home: Path, arguments: list[str]) -> None:
        from ray.job_submission import JobSubmissionClient

        self._address, self._client = address, JobSubmissionClient(address)
        run = shlex.join([sys.executable, "-P", "-m", "dgsweep", *arguments])
        self._id = self._client.submit_job(
            entrypoint=f"cd {shlex.quote(str(home))} && . ./{JOB}/{KEYS} && exec {run}",
            submission_id=f"dgsweep-{secrets.token_hex(4)}",
        )

    def log(self) -> str:
        return self._client.get_job_logs(self._id)

    def outcome(self) -> tuple[int, str] | None:
        """Once the job is over: its exit status, and Ray's reason if it did not exit itself."""
        info = self._client.get_job_info(self._id)
        if not info.status.is_terminal():
            return None
        if info.driver_exit_code in (0, 1, 2):
            return info.driver_exit_code, ""
        reason = (info.message or "").partition(", last available logs")[0].strip()
        return 1, f"Ray ended the job as {info.status.value}: {reason}"

    def stop(self) -> None:
        self._client.stop_job(self._id)

    def machines(self) -> Machines:
        from ray.autoscaler.v2.sdk import get_cluster_status

        found = get_cluster_status(self._address, timeout=10)
        totals, demands = found.total_resources(), found.resource_demands
        refused = sorted(found.failed_launches, key=lambda launch: launch.failed_ts_s or 0)
        return Machines(
            count=len(found.active_nodes) + len(found.idle_nodes),
            cpus=totals.get("CPU", 0),
            gpus=totals.get("GPU", 0),
            work_waits=bool(
                demands.placement_group_demand
                or demands.ray_task_actor_demand
                or any(asked.bundles_by_count for asked in demands.cluster_constraint_demand)
                or found.pending_launches
                or found.pending_nodes
                or refused
            ),
            refusal=_providers_words(refused[-1].details or "") if refused else None,
        )


def _providers_words(details: str) -> str:
    """Without the request's id, which changes with every attempt."""
    return re.sub(r"^launch failed with LaunchNodeError\(.*?\): ", "", details)
