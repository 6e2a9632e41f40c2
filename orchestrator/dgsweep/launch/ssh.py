"""Commands and files, to and from the head."""

import os
import shlex
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any

# As Ray's launcher connects, which does not check the keys of hosts.
SSH_OPTIONS = (
    *("-o", "StrictHostKeyChecking=no", "-o", f"UserKnownHostsFile={os.devnull}"),
    *("-o", "BatchMode=yes", "-o", "LogLevel=ERROR", "-o", "ConnectTimeout=20"),
    *("-o", "ServerAliveInterval=10"),
)
_ABSENT = 66


@dataclass(frozen=True)
class Remote:
    """Paths on the other machine start from the login's home, and need no quoting."""

    host: str
    # The cluster file's `auth`.
    auth: dict[str, Any]

    @property
    def login(self) -> str:
        return f"{self.auth['ssh_user']}@{self.host}"

    def command_line(self) -> str:
        return shlex.join(["ssh", *self._identity(), self.login])

    def run(self, script: str, login_shell: bool = False) -> str:
        command = shlex.join(["bash", "-lc" if login_shell else "-c", script])
        return self._call([*self._ssh(), self.login, command]).stdout.decode(errors="replace")

    def read(self, path: str) -> bytes | None:
        script = shlex.join(["sh", "-c", f"test -e {path} || exit {_ABSENT}; cat {path}"])
        done = self._call([*self._ssh(), self.login, script], allowed=(0, _ABSENT))
        return None if done.returncode else done.stdout

    def send(self, folder: Path, to: str, *options: str) -> None:
        self.run(f"umask 077; mkdir -p {to}")
        self._rsync(*options, f"{folder.absolute()}/", f"{self.login}:{to}/")

    def fetch(self, folder: str, to: Path, *options: str) -> None:
        to.mkdir(parents=True, exist_ok=True)
        self._rsync(*options, f"{self.login}:{folder}/", f"{to.absolute()}/")

    def _rsync(self, *arguments: str) -> None:
        self._call(["rsync", "-rLptz", "--rsh", shlex.join(self._ssh()), *arguments])

    def _ssh(self) -> list[str]:
        return ["ssh", *SSH_OPTIONS, *self._identity()]

    def _identity(self) -> list[str]:
        key, proxy = self.auth.get("ssh_private_key"), self.auth.get("ssh_proxy_command")
        options = ["-i", str(Path(key).expanduser()), "-o", "IdentitiesOnly=yes"] if key else []
        return options + (["-o", f"ProxyCommand={proxy}"] if proxy else [])

    def _call(
        self, command: list[str], allowed: tuple[int, ...] = (0,)
    ) -> subprocess.CompletedProcess[bytes]:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=False)
        if done.returncode not in allowed:
            said = done.stderr.decode(errors="replace").strip()[-2000:]
            raise ConnectionError(f"{command[0]} to {self.login} failed: {said or done.returncode}")
        return done
