"""Sees a job through on the head and then ends the cluster, whether or not anyone is watching."""

import contextlib
import logging
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from dgsweep.errors import DgsweepError, masked
from dgsweep.launch.messages import LOG, REPORT, STATUS, ClusterJob, Status
from dgsweep.launch.nodes import JOB, KEYS, SHARED
from dgsweep.launch.ray_job import RayJob
from dgsweep.store.store import Store

POLL_SECONDS = 2.0
# Less than the grace that EC2 instances get after the time limit.
_REPORT_SECONDS = 600
_RAY_SILENCE_SECONDS = 180
_LAST_POST_ATTEMPTS = 30
_log = logging.getLogger(__name__)


class Supervisor:
    def __init__(self, job: ClusterJob, home: Path) -> None:
        self._job, self._home = job, home
        self._store = job.store if job.store_to is None else str(home / job.store)
        on_s3 = job.mailbox.startswith("s3://")
        self._mailbox = Store(job.mailbox if on_s3 else home / job.mailbox).files
        self._status, self._text = Status(job=job), ""
        self._posted_text: str | None = None
        sent = _variables_in(home / SHARED / KEYS) | _variables_in(home / JOB / KEYS)
        self._keys = os.environ | sent
        self._starved_since: float | None = None
        self._refusal = "none was refused, so their set-up may be failing"

    def post(self) -> None:
        if self._text != self._posted_text:
            self._mailbox.write(LOG, self._text.encode())
            self._posted_text = self._text
        self._status.beat += 1
        self._status.log_length = len(self._text)
        self._mailbox.write(STATUS, self._status.model_dump_json().encode())

    def run(self, submit: Callable[[list[str]], RayJob]) -> None:
        try:
            self._conclude(*self._outcome(submit))
            if self._job.keep:
                time.sleep(max(0, self._job.deadline - time.time()))
        finally:
            self._end_cluster()

    def _outcome(self, submit: Callable[[list[str]], RayJob]) -> tuple[int, str]:
        sweep = str(self._home / JOB / self._job.sweep)
        try:
            return self._watch(submit(["run", sweep, "--out", self._store, "--address", "auto"]))
        # Whatever Ray's clients raise, the user must hear of it and the cluster must end.
        except Exception as error:
            _log.exception("lost the job")
            return 1, f"Ray on the head failed: {error}"

    def _watch(self, running: RayJob) -> tuple[int, str]:
        answered = time.monotonic()
        while True:
            try:
                outcome = running.outcome()
                self._text, answered = masked(running.log(), self._keys), time.monotonic()
            except (OSError, RuntimeError):
                if time.monotonic() - answered > _RAY_SILENCE_SECONDS:
                    raise
                outcome = None
            if outcome:
                return outcome
            if reason := self._reason_to_stop(running):
                with contextlib.suppress(OSError, RuntimeError):
                    running.stop()
                return 1, f"{reason} The same command carries on from here."
            self._pause()

    def _reason_to_stop(self, running: RayJob) -> str | None:
        if time.time() >= self._job.deadline:
            return "The time limit was reached."
        try:
            machines = running.machines()
        except DgsweepError:
            raise
        # A busy head may not answer, and that is no reason to end a sweep.
        except Exception:
            _log.exception("no answer from the autoscaler")
            return None
        self._status.machines = machines.describe()
        self._refusal = machines.refusal or self._refusal
        if machines.cpus or (not machines.work_waits and self._starved_since is None):
            self._starved_since = None
            return None
        self._starved_since = self._starved_since or time.monotonic()
        self._status.machines = ". ".join(filter(None, ["waiting for a worker", machines.refusal]))
        if time.monotonic() - self._starved_since < 60 * self._job.wait_minutes:
            return None
        return f"No worker came in {self._job.wait_minutes:g} minutes: {self._refusal.rstrip('.')}."

    def _conclude(self, exit_status: int, ending: str) -> None:
        try:
            self._post_report()
            self._status.has_report = True
        except OSError as error:
            ending = f"{ending} There is no report: {error}".strip()
            exit_status = exit_status or 1
        self._status.exit_status, self._status.ending = exit_status, masked(ending, self._keys)
        for _ in range(_LAST_POST_ATTEMPTS):
            with contextlib.suppress(OSError):
                return self.post()
            time.sleep(POLL_SECONDS)

    def _post_report(self) -> None:
        """Makes the report on the head, which is much nearer to the records, and posts it."""
        with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryFile("w+") as errors:
            folder, give_up = Path(scratch, "report"), time.monotonic() + _REPORT_SECONDS
            command = [sys.executable, "-P", "-m", "dgsweep", "report", self._store, "--to", folder]
            with subprocess.Popen(list(map(str, command)), stderr=errors) as reporting:
                while reporting.poll() is None:
                    if time.monotonic() > give_up:
                        reporting.kill()
                        raise TimeoutError("it took too long; `dgsweep report` makes one")
                    self._pause(reporting.wait)
            if reporting.returncode:
                errors.seek(0)
                raise OSError(errors.read().strip().rpartition("\n")[2].removeprefix("Error: "))
            archive = Path(shutil.make_archive(str(folder), "zip", folder))
            self._mailbox.write(REPORT, archive.read_bytes())

    def _pause(self, wait: Callable[[float], object] = time.sleep) -> None:
        try:
            self.post()
        except OSError:
            _log.exception("cannot post the status")
        with contextlib.suppress(subprocess.TimeoutExpired):
            wait(POLL_SECONDS)

    def _end_cluster(self) -> None:
        # Without the supervisor's mark, so that a `down` at the same moment lets this finish.
        environment = {k: v for k, v in os.environ.items() if k != "DGSWEEP_SUPERVISES"}
        subprocess.run(["bash", "-c", self._job.stop_command], env=environment, check=False)
        if self._job.region:
            from dgsweep.launch.aws.account import Account
            from dgsweep.launch.aws.instances import Instances

            Instances(Account(self._job.region), self._job.cluster).terminate_from_head()


def _variables_in(keys: Path) -> dict[str, str]:
    return dict(word.split("=", 1) for word in shlex.split(keys.read_text()) if "=" in word)
