"""Joins a Ray cluster, or starts a private one that listens on loopback and contacts nothing.

Ray reads some of its settings when first imported, so nothing here imports it at the top.
"""

import contextlib
import faulthandler
import logging
import os
import secrets
import socket
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from unittest import mock
from urllib.parse import urlsplit

from dgsweep.errors import DgsweepError, InputError
from dgsweep.execution.descendants import children, ending_families
from dgsweep.execution.interrupts import uninterrupted
from dgsweep.execution.machines import allotted_cpus, available_memory
from dgsweep_trainers.devices.process import release_memory

_DRIVER_ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # It would answer SIGTERM with a native stack dump.
    "RAY_DISABLE_FAILURE_SIGNAL_HANDLER": "1",
    # The new output prints a banner even when asked for silence.
    "RAY_AIR_NEW_OUTPUT": "0",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    # The searcher alone limits how many stacks wait for a machine.
    "TUNE_MAX_PENDING_TRIALS_PG": "100000",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
    # The store is what a sweep resumes from, so Tune's snapshots would only cost time.
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000000",
}
# A private Ray's own processes, Tune in the driver, and the W&B publisher.
_OVERHEAD_BYTES = 2**30
_LEAST_MEMORY = 2**28


@contextlib.contextmanager
def connected(
    address: str | None, say: Callable[[str], None], table_bytes: int = 0
) -> Iterator[bool]:
    """Gives whether an existing cluster was joined. A private one has room for the tables."""
    if "ray" in sys.modules and sys.modules["ray"].is_initialized():
        # A script's own Ray, which is not ours to shut down.
        say("Using the Ray that this process has started or joined.")
        with mock.patch.dict(os.environ, _DRIVER_ENVIRONMENT), _quiet():
            yield True
        return
    address = _cluster_to_join(address or os.environ.get("RAY_ADDRESS"))
    environment = dict(_DRIVER_ENVIRONMENT)
    if address is None:
        # Despite its name, the first puts every listener on 127.0.0.1 on Linux too.
        environment["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
        environment["RAY_AUTH_TOKEN"] = secrets.token_hex(32)
    say(f"Joining the Ray cluster at {address}." if address else "Starting a private Ray.")
    with mock.patch.dict(os.environ, environment), tempfile.TemporaryDirectory() as empty:
        import ray._private.worker

        with (
            _quiet(),
            _started(address, table_bytes, Path(empty)),
            # Ray prints pages about each lost node or worker, whatever log_to_driver says.
            mock.patch.object(ray._private.worker, "print_to_stdstream"),
        ):
            yield address is not None


@contextlib.contextmanager
def _started(address: str | None, table_bytes: int, empty: Path) -> Iterator[None]:
    import ray

    # A private Ray that is cut off while it starts or stops leaves processes behind.
    whole = contextlib.nullcontext if address else uninterrupted
    others, own = children(), set()
    try:
        # Workers put the driver's folder first on their path, where it could shadow a package.
        with contextlib.chdir(empty), whole():
            try:
                _start(address, table_bytes)
            finally:
                own = set() if address else children() - others
        yield
    finally:
        # A busy worker would outlive its Ray by seconds, in which it may start another file.
        with whole(), ending_families(own):
            ray.shutdown()


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """Silences Ray's loggers for now, after importing Tune and Train has set their levels."""
    import ray.train
    import ray.tune  # noqa: F401

    with contextlib.ExitStack() as undo:
        for logger in map(logging.getLogger, ("ray", "ray.tune", "ray.train")):
            undo.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.CRITICAL)
        yield


def _private_resources(table_bytes: int) -> dict[str, Any]:
    """Ray's own default sets 30% of the memory aside for objects, and the tables are the only
    large ones."""
    from ray._private.utils import get_num_cpus

    # Reading the data and checking a model leave much that is no longer in use.
    release_memory()
    return {
        "num_cpus": min(allotted_cpus(), int(get_num_cpus())),
        "object_store_memory": table_bytes + _LEAST_MEMORY,
        "_memory": max(_LEAST_MEMORY, available_memory() - _OVERHEAD_BYTES - table_bytes),
    }


def _start(address: str | None, table_bytes: int) -> None:
    import ray
    from ray._private import ray_constants, utils
    from ray._private.node import Node
    from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined]

    # Ray keeps what it first read, which may predate this run's token and its loopback setting.
    AuthenticationTokenLoader.instance().reset_cache()
    is_open = ray_constants.env_bool(
        ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR, not ray_constants.IS_WINDOWS_OR_OSX
    )
    try:
        # Even with include_dashboard=False, the API server asks the cloud metadata addresses
        # where it is running. Nothing here needs that server, and no setting keeps it off.
        with (
            mock.patch.object(Node, "start_api_server"),
            mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", is_open),
            # What a signal does is for the command, or the script that calls the API, to say.
            mock.patch.object(utils, "set_sigterm_handler"),
            mock.patch.object(faulthandler, "enable"),
        ):
            ray.init(
                address or "local",
                include_dashboard=False,
                log_to_driver=False,
                configure_logging=False,
                **({} if address else _private_resources(table_bytes)),
            )
    # When its processes are too slow to start, Ray raises a bare Exception.
    except Exception as error:
        if address is None:
            raise DgsweepError(
                f"Ray did not start: {error} Try again, or train without it, with --in-process."
            ) from error
        raise InputError(f"cannot join the Ray cluster at {address}: {error}") from error


def _cluster_to_join(asked: str | None) -> str | None:
    if asked == "local":
        return None
    if asked in (None, "auto"):
        address = _started_cluster()
        if asked and not address:
            raise InputError("no Ray cluster is running here; `ray start --head` starts one")
        return address
    if "://" in asked:
        raise InputError(
            f"--address {asked}: give the head's HOST:PORT, from a machine of the cluster"
        )
    if not _answers(asked):
        raise InputError(f"nothing answers at {asked}; expected the HOST:PORT of a Ray head")
    return asked


def _started_cluster() -> str | None:
    """The cluster that this user's last `ray start` left running, if any."""
    default = os.environ.get("TMPDIR", "/tmp") if sys.platform == "linux" else "/tmp"
    note = Path(os.environ.get("RAY_TMPDIR", default), "ray", "ray_current_cluster")
    if not note.is_file() or note.stat().st_uid != os.getuid():
        return None
    address = note.read_text().strip()
    return address if _answers(address) else None


def _answers(address: str) -> bool:
    """Ray itself retries a dead address for minutes."""
    try:
        parts = urlsplit(f"//{address}")
        with socket.create_connection((parts.hostname, parts.port or 0), timeout=5):
            return True
    except (OSError, ValueError):
        return False
