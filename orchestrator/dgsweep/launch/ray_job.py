"""The sweep as a job on the head's own Ray."""

import secrets
import shlex
import sys
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from dgsweep.launch.nodes import JOB, KEYS
from dgsweep.launch.refusals import Refusals
from dgsweep.ray_internals import ADDRESS_FILE, AUTOSCALER_LOG, BOOTSTRAP_CONFIG, cluster_status


@dataclass(frozen=True)
class Machines:
    count: int
    cpus: float
    gpus: float
    work_waits: bool
    # Why machines were last refused, if any were.
    refusal: str | None

    def describe(self) -> str:
        return f"{self.count} up; for training, CPUs: {self.cpus:g}, GPUs: {self.gpus:g}"


class RayJob:
    def __init__(self, ray_folder: Path, home: Path, arguments: list[str]) -> None:
        from ray.job_submission import JobSubmissionClient

        # By its address, because "auto" may find another user's Ray.
        self._address = (ray_folder / ADDRESS_FILE).read_text().strip()
        self._client = JobSubmissionClient(self._address)
        self._refusals = Refusals(Path.home() / BOOTSTRAP_CONFIG, ray_folder / AUTOSCALER_LOG)
        run = shlex.join([sys.executable, "-P", "-m", "dgsweep", *arguments])
        self._id = self._client.submit_job(
            entrypoint=f"cd {shlex.quote(str(home))} && . ./{JOB}/{KEYS} && exec {run}",
            submission_id=f"dgsweep-{secrets.token_hex(4)}",
        )

    def log(self) -> str:
        return self._client.get_job_logs(self._id)

    def outcome(self) -> tuple[int, str] | None:
        """Returns None while the job runs, then its exit status and any reason that Ray gives."""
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
        """Describes the machines, and steers the autoscaler away from types that are refused."""
        found = cluster_status(self._address)
        totals, demands = found.total_resources(), found.resource_demands
        up = [*found.active_nodes, *found.idle_nodes]
        self._refusals.steer(Counter(n.ray_node_type_name for n in (*up, *found.pending_nodes)))
        return Machines(
            count=len(up),
            cpus=totals.get("CPU", 0),
            gpus=totals.get("GPU", 0),
            work_waits=bool(
                demands.placement_group_demand
                or demands.ray_task_actor_demand
                or any(asked.bundles_by_count for asked in demands.cluster_constraint_demand)
                or found.pending_nodes
            ),
            refusal=self._refusals.describe() or None,
        )
