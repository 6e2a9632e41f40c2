"""A lab's workers, which this computer starts through the head.

Ray's head could start them itself, but only with a copy of the user's private key, and it would
not check their host keys.
"""

import os
import shlex
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from dgsweep.launch.nodes import KEYS, Nodes
from dgsweep.launch.ssh import HostKeyError, Remote

LEFT = "left: "
_LINES_SHOWN = 8
NEEDS_RSYNC = "command -v rsync >/dev/null || { echo it lacks rsync >&2; exit 1; }"


class Workers:
    def __init__(self, head: Remote, hosts: list[str], nodes: Nodes) -> None:
        self._remotes, self._nodes = list(map(head.onward, hosts)), nodes
        self._unreached: dict[str, str] = {}

    def check(self) -> None:
        """Tries each worker. A wrong host key is an error, and a worker that is down is skipped."""

        def try_one(worker: Remote) -> None:
            try:
                worker.run(NEEDS_RSYNC)
            except ConnectionError as error:
                self._unreached[worker.host] = " ".join(str(error).split())

        with ThreadPoolExecutor() as pool:
            list(pool.map(try_one, self._remotes))

    def describe(self) -> str:
        used = ", ".join(worker.host for worker in self._reached()) or "none; the head trains"
        return "\n".join([used, *(f"left out: {why}" for why in self._unreached.values())])

    def start(self, config: dict[str, Any], keys: bytes, deadline: float) -> None:
        """Starts the workers, and returns once each has its files and has begun its set-up."""
        filters = [f"--exclude={pattern}" for pattern in config.get("rsync_exclude", ())]
        filters += [f"--filter=dir-merge,- {name}" for name in config.get("rsync_filter", ())]
        nodes, script = self._nodes, shlex.quote(self._worker_script(config, int(deadline)))
        for worker in self._reached():
            worker.run(nodes.stop())
            for to, source in config["file_mounts"].items():
                # The keys stay off a worker's disk, where nobody might come to remove them.
                own = [f"--exclude=/{KEYS}"] if to == nodes.shared else []
                worker.send(Path(os.path.expanduser(source)), to, *own, *filters)
            worker.run(
                f'export DGSWEEP_KEYS="$(cat)" DGSWEEP_SUPERVISES={nodes.scratch};'
                f" setsid -f bash -lic {script} </dev/null >{self._log(worker)} 2>&1",
                stdin=keys,
            )

    def wait(self, seconds: float) -> Iterator[str]:
        """Waits for the workers, which size a sweep's stacks. Describes those that are missing."""
        give_up = time.monotonic() + seconds
        is_alive = f"{self._nodes.processes()} | grep -q ."
        for worker in self._reached():
            excerpt = worker.run(
                f"until {self._ray_runs()}; do"
                f" if test $SECONDS -ge {int(give_up - time.monotonic())} || ! {is_alive};"
                f" then echo; tail -n {_LINES_SHOWN} {self._log(worker)}; exit 0; fi; sleep 1; done"
            )
            if excerpt:
                yield f"{worker.host} has not joined. From its ~/{self._log(worker)}:{excerpt}"

    def stop(self) -> str:
        """Stops the workers. Returns a line that starts with `LEFT` for whatever remains."""

        def stop_one(worker: Remote) -> str:
            try:
                return worker.run(stop_script(self._nodes, worker.host))
            except (ConnectionError, HostKeyError):
                return f"{LEFT}any processes on {worker.host}, which cannot be reached\n"

        with ThreadPoolExecutor() as pool:
            return "".join(pool.map(stop_one, self._reached()))

    def _reached(self) -> list[Remote]:
        return [worker for worker in self._remotes if worker.host not in self._unreached]

    def _log(self, worker: Remote) -> str:
        return f"{self._nodes.home}/{worker.host}.log"

    def _ray_runs(self) -> str:
        return (
            f"{self._nodes.processes(supervisor_too=False)}"
            " | sed 's|.*|/proc/&/comm|' | xargs -r grep -sx raylet | grep -q ."
        )

    def _worker_script(self, config: dict[str, Any], deadline: int) -> str:
        """Returns a script that sets a worker up, and runs Ray while it has a head and time."""

        def in_turn(*keys: str) -> str:
            lines = (line for key in keys for line in config.get(key, ()))
            return " && ".join(f"( {line}\n)" for line in lines) or "true"

        set_up = in_turn("initialization_commands", "setup_commands", "worker_setup_commands")
        in_time = f"test $(date +%s) -lt {deadline}"
        # As for Ray's launcher, the commands see the login's interactive settings.
        return (
            f"source ~/.bashrc; export RAY_HEAD_IP={config['provider']['head_ip']};"
            f" ( {set_up} && while {in_time} && {in_turn('worker_start_ray_commands')};"
            f" do while sleep 5 && {in_time} && {self._ray_runs()}; do :; done;"
            # The head may have ended, and Ray would look for it for a quarter of an hour.
            " export RAY_NUM_REDIS_GET_RETRIES=2; done;"
            f" {self._nodes.stop(supervisor_too=False)} )"
        )


def stop_script(nodes: Nodes, host: str, supervisor_too: bool = True) -> str:
    return (
        f"{nodes.stop(supervisor_too)};"
        f' {nodes.processes(supervisor_too)} | sed "s/.*/{LEFT}process & on {host}/"'
    )
