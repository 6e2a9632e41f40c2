"""Where a cluster keeps its files on each machine, and the shell text that starts and stops it."""

import shlex
from dataclasses import dataclass

from dgsweep.hashing import digest
from dgsweep.ray_internals import ADDRESS_FILE

# Under a cluster's home. Every machine gets the first folder, and only the head the others.
SHARED, JOB, MAILBOX, STORES = "shared", "job", "mailbox", "stores"
# Programs that Ray must find before the machine's own.
BIN = "bin"
CODE, KEYS = "code", "keys.sh"


@dataclass(frozen=True)
class Nodes:
    name: str
    environment: str

    @property
    def home(self) -> str:
        """The cluster's folder, relative to the login's home."""
        return f".dgsweep/{self.name}"

    @property
    def shared(self) -> str:
        return f"~/{self.home}/{SHARED}"

    @property
    def scratch(self) -> str:
        """Ray's folder. It is short because Ray puts sockets in it."""
        return f"/tmp/dgsweep-$(id -u)-{digest(self.name)[:6]}"

    def activate(self) -> str:
        return (
            f"{self._load_keys()};"
            f' export PATH=~/{self.home}/{BIN}:{self._environment}/bin:"$PATH"'
            f" PYTHONPATH={self.shared}/{CODE}"
            # Without an address, Ray cannot report that its usage reports are off.
            " RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL="
        )

    def before_ray_starts(self) -> str:
        """Returns commands that set RAY_TMPDIR, by which the cluster's processes are found."""
        return (
            # Without SPT_NOENV, a process that sets its title erases its variables from /proc.
            f"{self.activate()} SPT_NOENV=1 RAY_TMPDIR={self.scratch};"
            ' mkdir -p -m 700 "$RAY_TMPDIR";'
            ' test -O "$RAY_TMPDIR" || { echo "$RAY_TMPDIR belongs to someone else"; exit 1; };'
            # Ray's launcher sets it, and training would take it for the user's wish.
            f" unset OMP_NUM_THREADS; {self._prefer_own_cuda()}"
        )

    def start_supervisor(self) -> str:
        return (
            f"{self.activate()} DGSWEEP_SUPERVISES={self.scratch}; unset RAY_ADDRESS RAY_TMPDIR;"
            f" cd ~/{self.home} && python -P -m dgsweep.launch.head"
        )

    def processes(self, supervisor_too: bool = True) -> str:
        """Returns a command that prints the ids of this cluster's processes."""
        marks = "RAY_TMPDIR|DGSWEEP_SUPERVISES" if supervisor_too else "RAY_TMPDIR"
        return f'grep -lszxE "({marks})={self.scratch}" /proc/[0-9]*/environ | cut -d/ -f3'

    def stop(self, supervisor_too: bool = True) -> str:
        """Returns commands that end this cluster alone. `ray stop` would end the login's others."""
        return (
            "for signal in TERM 0 0 0 0 0 KILL KILL; do"
            f' found=$({self.processes(supervisor_too)}); test -n "$found" || break;'
            " kill -s $signal $found 2>/dev/null; sleep 1; done;"
            f" rm -f {self.scratch}/ray/{ADDRESS_FILE} {self.scratch}/ray/cluster-*.state"
        )

    def forget_keys(self) -> str:
        return f"rm -f {self.shared}/{KEYS} ~/{self.home}/{JOB}/{KEYS}"

    @property
    def _environment(self) -> str:
        folder = self.environment
        return f"~/{shlex.quote(folder[2:])}" if folder.startswith("~/") else shlex.quote(folder)

    def _load_keys(self) -> str:
        """Loads the keys, which a lab's workers hold in a variable and other machines in a file."""
        return f'eval "${{DGSWEEP_KEYS:-$(cat {self.shared}/{KEYS})}}"'

    def _prefer_own_cuda(self) -> str:
        """Drops an image's CUDA toolkit from LD_LIBRARY_PATH, where it would shadow torch's own.

        The driver's folder stays, as does everything for a torch that brought no toolkit.
        """
        return (
            f"if ls -d {self._environment}/lib/python*/site-packages/nvidia/*/lib >/dev/null 2>&1;"
            ' then export LD_LIBRARY_PATH="$(echo "$LD_LIBRARY_PATH" | tr : "\\n" | grep . |'
            ' while read -r folder; do if test -e "$folder/libcuda.so.1" || test -z "$(ls "$folder"'
            ' 2>/dev/null | grep -E "^lib(cudart|cublas|cudnn|cupti|nccl)[.]so")";'
            ' then echo "$folder"; fi; done | paste -sd: -)"; fi'
        )
