"""Moves Ray's autoscaler on to other instance types when AWS refuses one.

By itself, it asks for its favourite type for ever, and keeps AWS's reason only in its log. It reads
its config file on every round, so a refused type can be held there at the machines that it has.
"""

import copy
import json
import time
from collections.abc import Mapping
from pathlib import Path

from dgsweep.files import write_whole
from dgsweep.ray_internals import WORKER_REFUSED

COOLDOWN_SECONDS = 300.0


class Refusals:
    def __init__(self, config_file: Path, log: Path) -> None:
        self._config_file, self._log, self._read_up_to = config_file, log, 0
        self._config = self._written = json.loads(config_file.read_bytes())
        types = self._config["available_node_types"]
        self._worker_types = {
            name
            for name, node_type in types.items()
            if name != self._config["head_node_type"] and node_type.get("max_workers") != 0
        }
        self._cooling: dict[str, float] = {}
        self._reasons: dict[str, str] = {}

    def describe(self) -> str:
        return "; ".join(f"{name} {reason}" for name, reason in sorted(self._reasons.items()))

    def steer(self, counts: Mapping[str, int]) -> None:
        """Caps each refused type at its count, which is of machines running or starting."""
        now = time.monotonic()
        for name, reason in WORKER_REFUSED.findall(self._new_lines()):
            self._cooling[name], self._reasons[name] = now + COOLDOWN_SECONDS, reason.rstrip(". ")
        self._cooling = {name: until for name, until in self._cooling.items() if until > now}
        if self._worker_types <= self._cooling.keys():
            self._cooling = {}
        config = copy.deepcopy(self._config)
        for name in self._cooling.keys() & self._worker_types:
            count = counts.get(name, 0)
            config["available_node_types"][name] |= {"min_workers": 0, "max_workers": count}
        if config != self._written:
            write_whole(self._config_file, json.dumps(config).encode())
            self._written = config

    def _new_lines(self) -> str:
        if not self._log.exists():
            return ""
        with self._log.open("rb") as log:
            log.seek(self._read_up_to)
            whole_lines = log.read().rpartition(b"\n")[0]
        self._read_up_to += len(whole_lines)
        return whole_lines.decode(errors="replace")
