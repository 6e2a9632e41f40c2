"""Publishes from a process of its own, so that W&B can never prompt, stall or fail a sweep."""

import contextlib
import json
import os
import queue
import subprocess
import sys
import threading
from collections.abc import Sequence
from dataclasses import asdict
from typing import Self

import psutil

from dgsweep.errors import DgsweepError, masked
from dgsweep.reports.wandb.destination import Destination
from dgsweep.store.store import Store

SECONDS_BETWEEN_PASSES = 30.0
# W&B retries a 429 or an outage without end, so silence is the only sign of either.
SECONDS_OF_SILENCE = {"online": 90.0, "offline": 600.0}


class PublishError(DgsweepError):
    pass


class Publisher:
    """Sends cells as they finish until `finish` sends the rest."""

    def __init__(
        self,
        store: Store,
        destination: Destination,
        afresh: bool = False,
        sweeps: Sequence[str] = (),
    ) -> None:
        """Starts the sender. `sweeps` are ids or names; without any, it sends the last one run."""
        self._to = destination
        request = {
            "store": store.location,
            "to": asdict(destination),
            "afresh": afresh,
            "sweeps": list(sweeps),
            "interval": SECONDS_BETWEEN_PASSES,
        }
        # Tables are staged outside a run's folder, and `wandb sync` needs them beside it.
        environment = {
            k: v for k, v in os.environ.items() if k not in ("WANDB_RUN_ID", "WANDB_SWEEP_ID")
        }
        environment |= {
            "WANDB_DATA_DIR": str(destination.folder / "data"),
            "WANDB_CACHE_DIR": str(destination.folder / "cache"),
            "WANDB_ERROR_REPORTING": "false",
            "WANDB_MODE": "online" if destination.online else "offline",
        }
        # -P keeps the user's own `wandb` folder from shadowing the package. Without a terminal,
        # wandb raises instead of asking for a key.
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "dgsweep.reports.wandb.sender", json.dumps(request)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
            env=environment,
            start_new_session=True,
        )
        self._lines: queue.Queue[str] = queue.Queue()
        threading.Thread(target=self._listen, daemon=True).start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with contextlib.suppress(psutil.NoSuchProcess):
            for child in psutil.Process(self._process.pid).children(recursive=True):
                child.kill()
        self._process.kill()
        self._process.wait()

    def finish(self) -> str:
        """Sends the rest, and returns what was published. Raises PublishError if it could not."""
        assert self._process.stdin
        with contextlib.suppress(BrokenPipeError), self._process.stdin as pipe:
            pipe.write("finish\n")
        silence, view = SECONDS_OF_SILENCE["online" if self._to.online else "offline"], ""
        while True:
            try:
                word, _, rest = self._lines.get(timeout=silence).strip().partition(" ")
            except queue.Empty:
                word, rest = "error", f"no answer for {silence:.0f} s"
            if word == "view":
                view = f" Compare them at {rest}"
            elif word == "done":
                return f"{int(rest):,} runs are up to date in {self._to}.{view}"
            elif word == "error":
                raise PublishError(
                    f"could not publish to {self._to} ({masked(rest)}). The results are safe"
                    " in the store, and `dgsweep publish` sends what is missing."
                )

    def _listen(self) -> None:
        assert self._process.stdout
        with self._process.stdout as lines:
            for line in lines:
                self._lines.put(line)
        self._lines.put("error its process ended")
