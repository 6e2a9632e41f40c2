"""Ray's cluster launcher, in a process of its own so that it can be interrupted and kept quiet."""

import contextlib
import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from dgsweep import ray_internals
from dgsweep.errors import DgsweepError, InputError
from dgsweep.launch.cluster_file import SETUP_COMMANDS, START_COMMANDS
from dgsweep.launch.nodes import SHARED, Nodes
from dgsweep.launch.packages import setup_variables
from dgsweep.launch.ssh import write_ssh_wrapper

RETRY_SECONDS = 10.0
# However short the wait, an attempt has time to hear why AWS refuses.
LEAST_ATTEMPT_SECONDS = 120.0
# A new role takes some seconds to reach EC2, and capacity comes and goes.
_TRANSIENT = re.compile(
    r"Invalid IAM Instance Profile|has no associated IAM Roles"
    r"|Insufficient\w*Capacity|LimitExceeded"
)
_ROUTINE_LINE = re.compile(r"[\d-]+ [\d:,]+\s+V*(INFO|SUCC) |(Shared c|C)onnection to |\s*$")
_LINES_SHOWN = 12


def with_bundle(config: dict[str, Any], nodes: Nodes, packed: Path) -> dict[str, Any]:
    """Makes every machine get the code, install the versions in use here, and mark its Ray."""
    variables = (f"{name}={shlex.quote(value)}" for name, value in setup_variables().items())
    versions = " ".join(["export", *variables])
    mounts = config.get("file_mounts", {}) | {nodes.shared: str(packed / SHARED)}
    changed: dict[str, Any] = {"file_mounts": mounts}
    for key in SETUP_COMMANDS:
        changed[key] = [f"{versions}; {command}" for command in config[key]]
    for key in START_COMMANDS:
        own = [command for command in config[key] if not re.fullmatch(r"ray stop[ \w-]*", command)]
        # On a lab's worker, the supervisor is what runs these commands.
        stop = nodes.stop(supervisor_too=key == "head_start_ray_commands")
        changed[key] = [stop, *(f"{nodes.before_ray_starts()}; {line}" for line in own)]
    return config | changed


def launcher_environment(scratch: Path, ssh_options: list[str], token: str) -> dict[str, str]:
    write_ssh_wrapper(scratch / "bin", ssh_options)
    path = os.pathsep.join([str(scratch / "bin"), os.environ["PATH"]])
    if shutil.which("ssh", path=path) != str(scratch / "bin" / "ssh"):
        raise InputError(f"programs cannot run from {scratch}; set DGSWEEP_CACHE to another folder")
    return os.environ | {
        "PATH": path,
        # Or Ray would send the token of the user's own clusters.
        "RAY_AUTH_TOKEN": token,
        # In a new folder, Ray has no stale notes on which of a lab's machines are set up.
        "RAY_TMPDIR": str(scratch),
        "PYTHONUNBUFFERED": "1",
    }


def ray_up(
    config: dict[str, Any],
    environment: dict[str, str],
    scratch: Path,
    log: Path,
    wait_minutes: float,
    deadline: float,
    say: Callable[[str], None],
) -> None:
    (scratch / "cluster.json").write_text(json.dumps(config))
    give_up, last_reason = min(deadline, time.time() + 60 * wait_minutes), None
    attempt_seconds = max(60 * wait_minutes, LEAST_ATTEMPT_SECONDS)
    while not _succeeds(environment, scratch, log, min(deadline, time.time() + attempt_seconds)):
        output = re.sub(r"\x1b\[[0-9;]*m", "", log.read_text(errors="replace"))
        if not (refusal := ray_internals.HEAD_REFUSED.search(output)):
            raise DgsweepError(f"the head did not start. From {log}:\n{_error_excerpt(output)}")
        reason = f"{refusal[1]}: {refusal[2]}"
        # Ray raises the last zone's refusal, and only logs those of the others.
        if not _TRANSIENT.search(output) or time.time() + RETRY_SECONDS > give_up:
            raise DgsweepError(f"AWS would not start the head: {reason}")
        if reason != last_reason:
            say(f"Waiting for AWS: {reason}")
        last_reason = reason
        time.sleep(RETRY_SECONDS)


def _error_excerpt(output: str) -> str:
    """Returns what the failed command printed, which comes before Ray's own traceback."""
    lines = ray_internals.SETUP_FAILED.split(output)[0].splitlines()
    relevant = [line for line in lines if not _ROUTINE_LINE.match(line)]
    return "\n".join(f"  {line}" for line in relevant[-_LINES_SHOWN:])


def _succeeds(environment: dict[str, str], scratch: Path, log: Path, deadline: float) -> bool:
    options = ["--yes", "--no-config-cache", "--disable-usage-stats", "--log-style=record"]
    ray = [sys.executable, "-m", ray_internals.command_module()]
    log.parent.mkdir(parents=True, exist_ok=True)
    with log.open("wb") as output:
        launcher = subprocess.Popen(
            [*ray, "up", str(scratch / "cluster.json"), *options],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
            env=environment,
            start_new_session=True,
        )
    try:
        return launcher.wait(max(0, deadline - time.time())) == 0
    except subprocess.TimeoutExpired:
        raise DgsweepError(
            f"the head was not ready within wait_minutes or the time limit; see {log}"
        ) from None
    finally:
        if launcher.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(launcher.pid, signal.SIGKILL)
            launcher.wait()
