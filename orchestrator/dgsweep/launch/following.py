"""Shows a job's progress until it is over, and collects what it left."""

import io
import re
import time
import zipfile
from collections.abc import Callable
from pathlib import Path

from dgsweep.errors import DgsweepError
from dgsweep.launch.bundle import with_own_paths
from dgsweep.launch.messages import LOG, REPORT, ClusterJob, Status
from dgsweep.launch.provider import Provider
from dgsweep.reports.documents import write_report

POLL_SECONDS = 2.0
# Counted in polls and not by the clock, which runs on while a laptop sleeps.
_QUIET_POLLS_BEFORE_A_CHECK = 5
_QUIET_POLLS_BEFORE_GIVING_UP = 300
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_RAYS_PREAMBLE = re.compile(r"-- Runtime env is setting up|^Running entrypoint for job")


class Follower:
    def __init__(self, provider: Provider, say: Callable[[str], None]) -> None:
        self._provider, self._say = provider, say
        self._seen: Status | None = None
        self._shown = self._quiet_polls = 0

    def follow(self) -> Status:
        """Returns the job's last status. It waits out a lost connection, as the job goes on."""
        connected = True
        while True:
            try:
                status, connected = self._poll(), True
                if status.exit_status is not None:
                    return status
            except OSError as error:
                if connected:
                    self._say(f"No contact with the cluster; still trying. {error}")
                connected = False
            time.sleep(POLL_SECONDS)

    def collect(self, status: Status, job: ClusterJob) -> None:
        """Fetches the results. `job` is this computer's copy, so the head cannot choose paths."""
        if status.ending:
            self._say(status.ending)
        self._provider.fetch_store(job)
        if status.has_report and (archive := self._provider.read_mail(REPORT)):
            write_report(Path(job.report_to), _report_files(archive, job))
            self._say(f"The report is in {job.report_to}.")
            self._say(f"The results are in {job.store_to or job.store}.")

    def _poll(self) -> Status:
        # Asked first, because a job that ends posts its status before its cluster goes.
        gone = self._quiet_polls >= _QUIET_POLLS_BEFORE_A_CHECK and not self._provider.is_up()
        status = self._provider.status()
        if status is None:
            raise DgsweepError(f"the cluster {self._provider.cluster.name} has no job on record")
        self._show(status)
        self._quiet_polls = self._quiet_polls + 1 if status == self._seen else 0
        self._seen = status
        if status.exit_status is None and (
            gone or self._quiet_polls >= _QUIET_POLLS_BEFORE_GIVING_UP
        ):
            raise DgsweepError(
                f"the head {'has gone' if gone else 'has stopped answering'} before the end of"
                " the job. What is finished is kept, and the same launch carries on from there."
            )
        return status

    def _show(self, status: Status) -> None:
        if status.machines and status.machines != (self._seen and self._seen.machines):
            self._say(f"Machines: {status.machines}")
        if status.log_length > self._shown:
            text = (self._provider.read_mail(LOG) or b"").decode(errors="replace")
            # A line that is still being written waits for its end.
            end = len(text) if status.exit_status is not None else text.rfind("\n") + 1
            for line in text[self._shown : end].splitlines():
                if not _RAYS_PREAMBLE.search(line):
                    self._say(_COLOUR.sub("", line))
            self._shown = max(self._shown, end)


def _report_files(archive: bytes, job: ClusterJob) -> dict[str, bytes]:
    """Unpacks the report, less hidden files and any name that leads out of its folder."""
    report, files = zipfile.ZipFile(io.BytesIO(archive)), {}
    for name in report.namelist():
        if all(part and not part.startswith(".") for part in name.split("/")):
            data = report.read(name)
            files[name] = with_own_paths(data, job.origins) if name.endswith(".yaml") else data
    return files
