"""The machines of a Ray cluster, and those that its autoscaler may add."""

import math
import os
from functools import cache
from pathlib import Path
from typing import Any

import psutil
import yaml

from dgsweep.execution.demand import Machine


def allotted_cpus() -> int:
    """On a shared machine, the cores that this process was given."""
    process = psutil.Process()
    cores = len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else psutil.cpu_count()
    granted = os.environ.get("SLURM_CPUS_ON_NODE", "")
    return min(cores, int(granted)) if granted.isdecimal() else cores


def cluster_machines(joined: bool) -> list[Machine]:
    """Counting what the autoscaler may add makes stacks wait for it, which is its signal."""
    import ray

    live = [_machine(node["Resources"]) for node in ray.nodes() if node["Alive"]]
    scalable = _scalable_machines(Path.home() / "ray_bootstrap_config.yaml") if joined else []
    return scalable or live


@cache
def _scalable_machines(config_file: Path) -> list[Machine]:
    """From the file that Ray's cluster launcher leaves on a head, with resources filled in."""
    config = (yaml.safe_load(config_file.read_bytes()) if config_file.is_file() else None) or {}
    heads, workers = [], []
    for name, kind in config.get("available_node_types", {}).items():
        # The machines of a fixed list, as with ssh.yaml, are only known once they are up.
        if "CPU" not in kind.get("resources", {}):
            return []
        machine = _machine({"memory": math.inf} | kind["resources"])
        heads += [machine] * (name == config.get("head_node_type"))
        workers += [machine] * kind.get("max_workers", 0)
    workers.sort(key=lambda machine: (machine.gpus, machine.cpus), reverse=True)
    return heads + workers[: config.get("max_workers")] if workers else []


def _machine(resources: dict[str, Any]) -> Machine:
    return Machine(*(resources.get(key, 0) for key in ("CPU", "GPU", "memory")))
