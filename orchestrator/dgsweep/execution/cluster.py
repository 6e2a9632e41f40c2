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
from urllib.parse import urlsplit

import joblib
import psutil

from dgsweep import ray_internals
from dgsweep.errors import DgsweepError, InputError
from dgsweep.execution.descendants import ending_process_trees
from dgsweep.execution.guest import keeping_environment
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
_PRIVATE_ENVIRONMENT = {
    ray_internals.LISTEN_BEYOND_LOOPBACK: "0",
    # On a busy machine, Ray's own limits would take a slow process for a dead one.
    "RAY_agent_register_timeout_ms": "600000",
    "RAY_worker_register_timeout_seconds": "600",
    "RAY_health_check_timeout_ms": "120000",
}
# Ray gives its agents 15 seconds to start, which no setting extends and a busy machine can miss.
_START_ATTEMPTS = 3
# A private Ray's own processes, Tune in the driver, and the W&B publisher.
_OVERHEAD_BYTES = 2**30
_LEAST_MEMORY = 2**28


@contextlib.contextmanager
def connected(
    address: str | None, say: Callable[[str], None], table_bytes: int = 0
) -> Iterator[bool]:
    """Connects to Ray for the block, and yields whether an existing cluster was joined.

    A private Ray gets an object store with room for `table_bytes` of tables.
    """
    if "ray" in sys.modules and sys.modules["ray"].is_initialized():
        # A script's own Ray, which is not ours to shut down.
        say("Using the Ray that this process has started or joined.")
        with keeping_environment(_DRIVER_ENVIRONMENT), _quiet():
            yield True
        return
    address = _cluster_to_join(address or os.environ.get("RAY_ADDRESS"))
    environment = dict(_DRIVER_ENVIRONMENT)
    if address is None:
        environment |= _PRIVATE_ENVIRONMENT | {"RAY_AUTH_TOKEN": secrets.token_hex(32)}
    say(f"Joining the Ray cluster at {address}." if address else "Starting a private Ray.")
    with (
        keeping_environment(environment),
        _quiet(),
        ray_internals.patched(),
        contextlib.ExitStack() as running,
    ):
        for attempt in range(1, _START_ATTEMPTS + 1):
            try:
                running.enter_context(_started(address, table_bytes))
                break
            # When its processes are too slow to start, Ray raises a bare Exception.
            except Exception as error:
                if address:
                    message = f"cannot join the Ray cluster at {address}: {error}"
                    raise InputError(message) from error
                if attempt == _START_ATTEMPTS:
                    advice = "Try again, or train without it, with --in-process."
                    raise DgsweepError(f"Ray did not start: {error} {advice}") from error
        yield address is not None


@contextlib.contextmanager
def _started(address: str | None, table_bytes: int) -> Iterator[None]:
    import ray

    # A private Ray that is cut off while it starts or stops leaves processes behind.
    whole = contextlib.nullcontext if address else uninterrupted
    others, own = set(psutil.Process().children()), set()
    with tempfile.TemporaryDirectory() as empty:
        try:
            # Workers put the driver's folder first on their path, where it could shadow a package.
            with contextlib.chdir(empty), whole():
                try:
                    _start(address, table_bytes)
                finally:
                    own = set() if address else set(psutil.Process().children()) - others
            yield
        finally:
            # A busy worker would outlive its Ray by seconds, in which it may start another file.
            with whole(), ending_process_trees(own):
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
    """Sizes the object store by the tables, where Ray's default would take 30% of the memory."""
    # Reading the data and checking a model leave much that is no longer in use.
    release_memory()
    memory = max(_LEAST_MEMORY, available_memory() - _OVERHEAD_BYTES - table_bytes)
    return ray_internals.memory_option(memory) | {
        # joblib also knows a container's quota of CPU time.
        "num_cpus": min(allotted_cpus(), joblib.cpu_count()),
        "object_store_memory": table_bytes + _LEAST_MEMORY,
    }


def _start(address: str | None, table_bytes: int) -> None:
    import ray

    had_fault_handler = faulthandler.is_enabled()
    ray.init(
        address or "local",
        include_dashboard=False,
        log_to_driver=False,
        configure_logging=False,
        **({} if address else _private_resources(table_bytes)),
    )
    if not had_fault_handler:
        faulthandler.disable()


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
    """Returns the address of the cluster that this user's last `ray start` left running."""
    default = os.environ.get("TMPDIR", "/tmp") if sys.platform == "linux" else "/tmp"
    note = Path(os.environ.get("RAY_TMPDIR", default), "ray", ray_internals.ADDRESS_FILE)
    if not note.is_file() or note.stat().st_uid != os.getuid():
        return None
    address = note.read_text().strip()
    return address if _answers(address) else None


def _answers(address: str) -> bool:
    """Checks the address at once, since Ray would retry a dead one for minutes."""
    try:
        parts = urlsplit(f"//{address}")
        with socket.create_connection((parts.hostname, parts.port or 0), timeout=5):
            return True
    except (OSError, ValueError):
        return False
