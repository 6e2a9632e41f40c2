"""How many threads a process may compute with."""

import json
import os

from dgsweep.ray_internals import JOB_CONFIG_VARIABLE


def thread_limit() -> int | None:
    """Returns the user's OMP_NUM_THREADS. It limits each process, not how many there are."""
    given = os.environ
    if job := os.environ.get(JOB_CONFIG_VARIABLE):
        # A Ray job inherits a 1 from Ray itself, so only what was submitted with it counts.
        given = json.loads(job).get("runtime_env", {}).get("env_vars", {})
    # OpenMP takes a list, for nested levels.
    outermost = given.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return int(outermost) or None if outermost.isdecimal() else None


def within_limit(threads: int) -> int:
    return min(threads, thread_limit() or threads)


def limit_thread_pools() -> None:
    """Passes the limit on to the tokenizers, which do not read OMP_NUM_THREADS themselves."""
    if limit := thread_limit():
        os.environ.setdefault("RAYON_NUM_THREADS", str(limit))
