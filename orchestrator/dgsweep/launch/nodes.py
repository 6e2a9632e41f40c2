"""Where a cluster keeps its files on each machine, and the shell text that starts and stops it."""

import shlex
from dataclasses import dataclass

from dgsweep.hashing import digest

# Under a cluster's home. Every machine gets the first folder, and only the head the others.
SHARED, JOB, MAILBOX, STORES = "shared", "job", "mailbox", "stores"
CODE, KEYS = "code", "keys.sh"


@dataclass(frozen=True)
class Nodes:
    name: str
    environment: str

    @property
    def home(self) -> str:
        """Relative to the login's home."""
        return f".dgsweep/{self.name}"

    @property
    def scratch(self) -> str:
        """Ray's folder. It is short because Ray puts sockets in it."""
        return f"/tmp/dgsweep-$(id -u)-{digest(self.name)[:6]}"

    def activate(self) -> str:
        folder = self.environment
        folder = f"~/{shlex.quote(folder[2:])}" if folder.startswith("~/") else shlex.quote(folder)
        return (
            f'export PATH={folder}/bin:"$PATH" PYTHONPATH=~/{self.home}/{SHARED}/{CODE}'
            # Without an address, Ray cannot report that its usage reports are off.
            " RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL="
        )

    def before_ray_starts(self) -> str:
        """Every process of this cluster inherits RAY_TMPDIR, and is known by it later."""
        return (
            # Without SPT_NOENV, a process that sets its title erases its variables from /proc.
            f"{self.activate()} SPT_NOENV=1 RAY_TMPDIR={self.scratch};"
            ' mkdir -p -m 700 "$RAY_TMPDIR";'
            ' test -O "$RAY_TMPDIR" || { echo "$RAY_TMPDIR belongs to someone else"; exit 1; };'
            f" . ~/{self.home}/{SHARED}/{KEYS}"
        )

    def start_supervisor(self) -> str:
        return (
            f"{self.activate()} DGSWEEP_SUPERVISES={self.scratch}; unset RAY_ADDRESS RAY_TMPDIR;"
            f" cd ~/{self.home} && python -P -m dgsweep.launch.head"
        )

    def processes(self, supervisor_too: bool = True) -> str:
        """Prints the ids of this cluster's processes."""
        marks = "RAY_TMPDIR|DGSWEEP_SUPERVISES" if supervisor_too else "RAY_TMPDIR"
        return f'grep -lszxE "({marks})={self.scratch}" /proc/[0-9]*/environ | cut -d/ -f3'

    def stop(self, supervisor_too: bool = True) -> str:
        """`ray stop` would end every Ray on the machine that the login may signal."""
        return (
            "for signal in TERM 0 0 0 0 0 KILL KILL; do"
            f' found=$({self.processes(supervisor_too)}); test -n "$found" || break;'
            " kill -s $signal $found 2>/dev/null; sleep 1; done;"
            f" rm -f {self.scratch}/ray/ray_current_cluster {self.scratch}/ray/cluster-*.state"
        )

    def forget_keys(self) -> str:
        return f"rm -f ~/{self.home}/{SHARED}/{KEYS} ~/{self.home}/{JOB}/{KEYS}"
