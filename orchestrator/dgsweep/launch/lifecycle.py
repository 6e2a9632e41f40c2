"""`launch`, `attach` and `down`."""

import contextlib
import os
import shlex
import shutil
import signal
import tempfile
import time
from collections.abc import Callable
from datetime import datetime
from pathlib import Path

from dgsweep.errors import DgsweepError, InputError, masked
from dgsweep.execution.interrupts import STOP_SIGNALS, handling
from dgsweep.launch.bundle import Bundle
from dgsweep.launch.cluster_file import ClusterFile
from dgsweep.launch.following import Follower
from dgsweep.launch.lab import Lab
from dgsweep.launch.messages import JOB_FILE, ClusterJob
from dgsweep.launch.nodes import JOB, KEYS, SHARED
from dgsweep.launch.pins import hub_models, with_commits
from dgsweep.launch.provider import Provider, plain_name
from dgsweep.launch.ray_up import launcher_environment, ray_up, with_bundle
from dgsweep.planning.summary import summarise
from dgsweep.reports.documents import check_report_folder
from dgsweep.store.store import Store
from dgsweep.sweeps.parts import Programme

Say = Callable[[str], None]


def open_provider(cluster: ClusterFile) -> Provider:
    if cluster.provider["type"] == "local":
        return Lab(cluster)
    from dgsweep.launch.aws.provider import Aws

    return Aws(cluster)


class Launch:
    """One launch of a sweep: `check` it, `describe` it to the user, then `run` it."""

    def __init__(
        self,
        provider: Provider,
        sweep: Programme,
        out: str | None,
        to: Path | None,
        keep: bool,
        say: Say,
    ) -> None:
        self._provider, self._sweep, self._keep, self._say = provider, sweep, keep, say
        self._settings = provider.cluster.settings
        # Before anything is contacted, so that a fault in the sweep is the first thing reported.
        self._plan(None)
        provider.choose_store(sweep.name, out)
        beside = out if out and "://" not in out else Path("runs", sweep.name)
        self._report_to = Path(to or Path(beside, "report")).expanduser().absolute()
        check_report_folder(self._report_to)
        self._checked = False

    def check(self) -> None:
        for program in ("ssh", "rsync"):
            if not shutil.which(program):
                raise InputError(f"a launch needs {program}, which is not on the PATH")
        location = self._provider.check()
        self._check_free()
        if location:
            store = Store(location)
            store.check_writable()
            if store.exists():
                self._plan(store)
        self._checked = True

    def _plan(self, store: Store | None) -> None:
        """Pins the sweep's hub models, so that what is shown and what is sent agree."""
        self._pinned = with_commits(self._sweep, store)
        with tempfile.TemporaryDirectory() as empty:
            self._summary = summarise(self._pinned, store or Store(empty))
        self._bundle = Bundle(self._pinned)

    def _check_free(self) -> None:
        provider = self._provider
        if not provider.is_up():
            return
        status = provider.status()
        is_idle = status and status.exit_status is not None and status.job.keep
        if not (status and is_idle) or provider.runs_another(status.job):
            raise InputError(
                f"the cluster {provider.cluster.name} is in use. {_next_steps(provider)}"
                " For a second cluster, change cluster_name."
            )

    def describe(self) -> str:
        plan, hours = self._summary, self._settings.max_hours
        # The stages of a model that is not here have no keys to look for.
        is_exact = not any(file["name"] in self._models() for file in plan.downloads)
        count = f"{'' if is_exact else 'at least '}{plan.stages_done:,}"
        done = f", {count} done" if self._checked and plan.data_at_hand else ""
        more = " and more that depend on their results" if plan.trials_waiting else ""
        ending = "only then" if self._keep else "then, or when the job does"
        facts = {
            "Sweep": f"{plan.sweep}: {plan.trials:,} trials in {plan.stages:,} stages{more}{done}",
            "Data": plan.data,
            **({"Models": "\n".join(self._models().values())} if self._models() else {}),
            **({"Requests": f"{plan.requests:,} to a language model"} if plan.requests else {}),
            "Sent": self._bundle.describe(),
            **self._provider.describe(hours),
            **self._describe_wandb(),
            "Report": str(self._report_to),
            "Time limit": f"{hours:g} hours; the cluster ends itself {ending}",
        }
        return "\n".join(
            f"{name:<11} " + value.replace("\n", "\n" + " " * 12) for name, value in facts.items()
        )

    def run(self, detach: bool) -> int:
        """Starts the cluster and, unless `detach`, follows the job. Returns its exit status."""
        # Again, because someone may have launched while the question waited for its answer.
        self._check_free()
        deadline = time.time() + 3600 * self._settings.max_hours
        leave_up, job, follower = False, None, Follower(self._provider, self._say)
        try:
            # Once the head has the job, a closed terminal is no reason to end it.
            with handling([signal.SIGHUP], signal.default_int_handler):
                job = self._start(deadline)
            # Only now is there a supervisor to keep the time limit.
            leave_up = self._keep or detach
            if detach:
                return 0
            status = follower.follow()
            follower.collect(status, job)
        finally:
            if leave_up:
                _say_it_is_up(self._provider, deadline, self._say)
            else:
                _down_after(job, self._provider, self._say)
        return status.exit_status or 0

    def _models(self) -> dict[str, str]:
        """Returns a line on each hub model, by its name."""
        latest = "its latest commit"
        return {
            name: f"{name} at {sweep.commits.get((name, revision), revision or latest)}"
            for sweep in self._pinned.sweeps
            for name, revision in hub_models(sweep)
        }

    def _describe_wandb(self) -> dict[str, str]:
        project = self._sweep.sweeps[0].wandb.project or os.environ.get("WANDB_PROJECT")
        keyless = "; WANDB_API_KEY is not set here, so the head may be unable to publish"
        return {"W&B": project + ("" if os.getenv("WANDB_API_KEY") else keyless)} if project else {}

    def _start(self, deadline: float) -> ClusterJob:
        provider, log = self._provider, self._provider.notes / "ray-up.log"
        provider.notes.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=provider.notes) as scratch:
            packed = Path(scratch)
            self._bundle.pack(packed)
            config = with_bundle(provider.cluster.config, provider.nodes, packed)
            config = provider.prepare(config, deadline)
            self._say(f"Starting the cluster, which can take minutes. Ray's output is in {log}.")
            ssh_options = provider.launcher_ssh_options()
            launcher = launcher_environment(packed, ssh_options, self._bundle.token)
            ray_up(config, launcher, packed, log, self._settings.wait_minutes, deadline, self._say)
            keys = (packed / SHARED / KEYS).read_bytes()
            for absence in provider.start_workers(config, keys, deadline):
                self._say(masked(absence))
            job = ClusterJob(
                cluster=provider.cluster.name,
                sweep=self._bundle.sweep_file,
                report_to=str(self._report_to),
                origins=self._bundle.origins,
                deadline=deadline,
                wait_minutes=self._settings.wait_minutes,
                keep=self._keep,
                **provider.job_fields(),
            )
            for folder in (packed / JOB, provider.notes):
                (folder / JOB_FILE).write_text(job.model_dump_json())
            self._say("Sending the sweep.")
            provider.head().send(packed / JOB, f"{provider.nodes.home}/{JOB}", "--delete")
        provider.send_store(job)
        provider.head().run(provider.nodes.start_supervisor(), login_shell=True)
        return job


def attach(provider: Provider, to: Path | None, say: Say) -> int:
    """Follows a job to its end, and returns its exit status. Ctrl-C leaves the job running."""
    name = provider.cluster.name
    if (last := provider.status()) is None:
        raise InputError(f"the cluster {name} has no job; `dgsweep launch` starts one")
    if provider.runs_another(last.job):
        raise InputError(
            f"the job on record is not that of the running cluster {name}."
            " If it was launched elsewhere with another --out, name that bucket in"
            " metadata.dgsweep.bucket."
        )
    job = _as_known_here(provider, last.job)
    job = job.model_copy(update={"report_to": str(to)}) if to else job
    check_report_folder(Path(job.report_to))
    if job.store_to:
        Store(job.store_to).check_writable()
    follower = Follower(provider, say)
    status = follower.follow()
    follower.collect(status, job)
    if status.job.keep and provider.is_up():
        _say_it_is_up(provider, status.job.deadline, say)
    else:
        _down_after(status.job, provider, say)
    return status.exit_status or 0


def _down_after(job: ClusterJob | None, provider: Provider, say: Say) -> None:
    """Ends the cluster, unless a later launch has taken its name while this computer slept."""
    with contextlib.suppress(DgsweepError):
        if job and provider.runs_another(job):
            say(f"This job's cluster has ended, and {provider.cluster.name} now runs another.")
            return
    down(provider, say)


def down(provider: Provider, say: Say) -> bool:
    """Ends the cluster, and returns whether everything could be removed."""

    def tell(text: str) -> None:
        # The terminal may have closed, and the cluster must end all the same.
        with contextlib.suppress(OSError):
            say(text)

    name, again = provider.cluster.name, f"`dgsweep down {shlex.quote(provider.cluster.origin)}`"
    # A second Ctrl-C must not leave instances running.
    with handling(STOP_SIGNALS, signal.SIG_IGN):
        tell(f"Taking the cluster {name} down.")
        try:
            left = provider.down()
        except (DgsweepError, OSError) as error:
            raise DgsweepError(f"{name} may still be running; try {again}. {error}") from error
    if left:
        tell("\n  ".join([f"These are left, and {again} tries again:", *left]))
    else:
        tell(f"Nothing is left running on {provider.place()}.")
    for kept in provider.kept_after_down():
        tell(f"Kept: {kept}.")
    return not left


def _as_known_here(provider: Provider, job: ClusterJob) -> ClusterJob:
    """Replaces the folders of a job that another computer launched with folders of this one."""
    note = provider.notes / JOB_FILE
    if note.exists() and ClusterJob.model_validate_json(note.read_bytes()) == job:
        return job
    out = Path("runs", plain_name(Path(job.sweep).stem)).absolute()
    here = {"report_to": str(out / "report"), "store_to": job.store_to and str(out)}
    return job.model_copy(update={**here, "origins": {}})


def _say_it_is_up(provider: Provider, deadline: float, say: Say) -> None:
    until = datetime.fromtimestamp(deadline).astimezone().strftime("%a %H:%M %Z")
    say(f"The cluster stays up, until {until} at the latest. {_next_steps(provider)}")
    with contextlib.suppress(DgsweepError, OSError):
        say(f"To log in: {provider.head().command_line()}")


def _next_steps(provider: Provider) -> str:
    file = shlex.quote(provider.cluster.origin)
    return f"`dgsweep attach {file}` follows its job, and `dgsweep down {file}` ends it."
