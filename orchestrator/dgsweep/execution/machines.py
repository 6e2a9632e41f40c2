"""The machines of a Ray cluster, and those that its autoscaler may add."""

import contextlib
import math
import os
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import psutil
import yaml

from dgsweep.execution.demand import Machine
from dgsweep.execution.threads import within_limit
from dgsweep.ray_internals import BOOTSTRAP_CONFIG

# By a control group's controllers, which are unnamed in version 2: where its files are, and their
# names for the limit and for the memory that cannot be reclaimed.
_CONTROL_GROUPS = {
    "": (".", "memory.max", ("anon", "shmem")),
    "memory": ("memory", "memory.limit_in_bytes", ("total_rss", "total_shmem")),
}


def allotted_cpus() -> int:
    """Counts the cores that this process may use, which on a shared machine are not all."""
    process = psutil.Process()
    cores = len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else psutil.cpu_count()
    granted = os.environ.get("SLURM_CPUS_ON_NODE", "")
    return min(cores, int(granted)) if granted.isdecimal() else cores


def allotted_threads() -> int:
    """Counts the threads for a process that has its allotted cores to itself."""
    return within_limit(allotted_cpus())


def available_memory() -> int:
    """Returns the bytes that this process and its children may still take, within any limit."""
    whole = psutil.virtual_memory()
    # What is in use swings, and a desktop compresses or swaps out idle programs when it must.
    return min([max(whole.available, whole.total // 2), *_room_in_control_groups(Path("/"))])


def _room_in_control_groups(root: Path) -> Iterator[int]:
    """Yields the room under each memory limit of this process's control group and those above."""
    listing = root / "proc/self/cgroup"
    for line in listing.read_text().splitlines() if listing.exists() else []:
        _, controllers, name = line.split(":", 2)
        if controllers not in _CONTROL_GROUPS:
            continue
        mount, limit_name, held = _CONTROL_GROUPS[controllers]
        own = Path(name.lstrip("/"))
        for folder in (root / "sys/fs/cgroup" / mount / group for group in (own, *own.parents)):
            # A container sees only some of these folders, and "max" stands for no limit.
            with contextlib.suppress(OSError, ValueError):
                limit = int((folder / limit_name).read_text())
                used = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
                yield max(1, limit - sum(int(used.get(kind, 0)) for kind in held))


def cluster_machines(joined: bool) -> list[Machine]:
    """Lists the machines, with any that an autoscaler may add: stacks that wait make it do so."""
    import ray

    live = [_machine(node["Resources"]) for node in ray.nodes() if node["Alive"]]
    scalable = _scalable_machines(Path.home() / BOOTSTRAP_CONFIG) if joined else []
    return _with_measured_memory(scalable, live) or live


def _with_measured_memory(declared: list[Machine], live: list[Machine]) -> list[Machine]:
    """Gives each declared kind of machine the memory that its running nodes report."""
    found: dict[Machine, float] = {}
    for node in live:
        alike = [kind for kind in set(declared) if (kind.cpus, kind.gpus) == (node.cpus, node.gpus)]
        gaps = {kind: abs(kind.memory - node.memory) for kind in alike}
        for kind, gap in gaps.items():
            if gap in (min(gaps.values()), math.inf):
                found[kind] = min(node.memory, found.get(kind, math.inf))
    return [replace(kind, memory=found.get(kind, kind.memory)) for kind in declared]


@cache
def _scalable_machines(config_file: Path) -> list[Machine]:
    """Reads the machines from the config that Ray's cluster launcher leaves on a head."""
    config = (yaml.safe_load(config_file.read_bytes()) if config_file.is_file() else None) or {}
    heads, workers = [], []
    for name, kind in config.get("available_node_types", {}).items():
        # The machines of a fixed list, as with ssh.yaml, are only known once they are up.
        if "CPU" not in kind.get("resources", {}):
            return []
        machine = _machine({"memory": math.inf} | kind["resources"])
        if name == config.get("head_node_type"):
            heads.append(machine)
        workers += [machine] * kind.get("max_workers", 0)
    workers.sort(key=lambda machine: (machine.gpus, machine.cpus), reverse=True)
    return heads + workers[: config.get("max_workers")] if workers else []


def _machine(resources: dict[str, Any]) -> Machine:
    return Machine(*(resources.get(key, 0) for key in ("CPU", "GPU", "memory")))
