"""Cluster files to edit, and a job that needs no Ray."""

import secrets
import time
from pathlib import Path

import yaml
from rich.console import Console

from dgsweep.execution.run import run_programme
from dgsweep.launch.messages import ClusterJob
from dgsweep.launch.ray_job import Machines
from dgsweep.launch.templates import cluster_templates
from dgsweep.store.store import Store
from dgsweep.sweeps.parts import load_programme

KEYS = {"HF_TOKEN": "hf_s3cr3t'; x", "WANDB_API_KEY": "wandb-s3cr3t"}


def cluster_file(template, edit=lambda config: None):
    """A copy with a name of its own, so that stopping it can touch no real cluster."""
    config = yaml.safe_load((cluster_templates() / template).read_bytes())
    config["cluster_name"] = f"test-{secrets.token_hex(4)}"
    edit(config)
    path = Path(template).absolute()
    path.write_text(yaml.safe_dump(config))
    return path


def a_job(seconds=3600, keep=False):
    return ClusterJob(
        cluster="test",
        sweep="sweep.yaml",
        store="store",
        store_to="out",
        mailbox="mailbox",
        report_to="report",
        deadline=time.time() + seconds,
        wait_minutes=0.001,
        keep=keep,
        stop_command="touch ended",
    )


class PretendJob:
    """Runs until it is given an exit status."""

    def __init__(self, exit_status=None, log="", trains=False, on_poll=lambda: None):
        self.exit_status, self.text, self.stopped = exit_status, log, False
        self.found = Machines(count=2, cpus=8, gpus=1, work_waits=False, refusal=None)
        self._trains, self._on_poll = trains, on_poll

    def submit(self, arguments):
        _, sweep, _, out, *_ = arguments
        if self._trains:
            run_programme(load_programme(sweep), Store(out), Console(quiet=True), in_process=True)
        return self

    def outcome(self):
        self._on_poll()
        return None if self.exit_status is None else (self.exit_status, "")

    def log(self):
        return self.text

    def machines(self):
        return self.found

    def stop(self):
        self.stopped = True
