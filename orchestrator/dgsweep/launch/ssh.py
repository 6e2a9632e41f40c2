"""Commands and files, to and from a machine whose host key has been checked."""

import os
import shlex
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from dgsweep.errors import InputError

_ALWAYS = ("BatchMode=yes", "ForwardAgent=no", "ConnectTimeout=20", "ServerAliveInterval=10")
_ABSENT = 66
# Finds the real ssh, and blanks those of Ray's options that hide the user's hosts and agent.
_WRAPPER_START = r"""#!/bin/sh
PATH=$(printf %s "$PATH" | tr : '\n' | grep -vxF "${0%/*}" | paste -sd: -)
for word do
  case $word in UserKnownHostsFile=/dev/null | IdentitiesOnly=yes) word=BatchMode=yes;; esac
  shift; set -- "$@" "$word"
done
"""


class HostKeyError(InputError):
    """ssh would not talk to a machine, so nothing has been sent there."""


@dataclass(frozen=True)
class SshSettings:
    """How to log in, and which machines to trust."""

    # The cluster file's `auth`.
    auth: dict[str, Any]
    # The keys of instances that a launch started. Without it, the user's own known hosts count.
    known_hosts: Path | None = None

    def options(self, checking: Literal["yes", "ask", "accept-new"] = "yes") -> list[str]:
        """Returns ssh's options. `checking` is for unknown host keys; a changed one is refused."""
        settings = [f"StrictHostKeyChecking={checking}"]
        if self.known_hosts:
            settings += [
                f'UserKnownHostsFile="{_literal(str(self.known_hosts))}"',
                f"GlobalKnownHostsFile={os.devnull}",
            ]
        if proxy := self.auth.get("ssh_proxy_command"):
            settings.append(f"ProxyCommand={proxy}")
        if key := self.auth.get("ssh_private_key"):
            return ["-i", os.path.expanduser(key), *_as_options("IdentitiesOnly=yes", *settings)]
        return _as_options(*settings)


@dataclass(frozen=True)
class Remote:
    """A machine reached by ssh. Paths there start from the login's home, and need no quoting."""

    host: str
    settings: SshSettings

    @property
    def login(self) -> str:
        return f"{self.settings.auth['ssh_user']}@{self.host}"

    def onward(self, host: str) -> "Remote":
        """Returns a machine reached through this one, which sees neither key nor traffic."""
        proxy = f"{_literal(shlex.join(self._ssh()))} -W %h:%p {self.login}"
        return Remote(host, SshSettings(self.settings.auth | {"ssh_proxy_command": proxy}))

    def command_line(self) -> str:
        """Returns the ssh command for a person to run, which asks about a new host key."""
        return shlex.join(["ssh", *self.settings.options("ask"), self.login])

    def run(self, script: str, login_shell: bool = False, stdin: bytes = b"") -> str:
        command = shlex.join(["bash", "-lc" if login_shell else "-c", script])
        done = self._call([*self._ssh(), self.login, command], stdin=stdin)
        return done.stdout.decode(errors="replace")

    def read(self, path: str) -> bytes | None:
        script = shlex.join(["sh", "-c", f"test -e {path} || exit {_ABSENT}; cat {path}"])
        done = self._call([*self._ssh(), self.login, script], allowed=(0, _ABSENT))
        return None if done.returncode else done.stdout

    def send(self, source: Path, to: str, *options: str) -> None:
        """Sends a file, or what a folder holds."""
        end = "/" if source.is_dir() else ""
        self.run(f"umask 077; mkdir -p {to if end else f'$(dirname {to})'}")
        self._rsync(*options, f"{source.absolute()}{end}", f"{self.login}:{to}{end}")

    def fetch(self, folder: str, to: Path, *options: str) -> None:
        to.mkdir(parents=True, exist_ok=True)
        self._rsync(*options, f"{self.login}:{folder}/", f"{to.absolute()}/")

    def _rsync(self, *arguments: str) -> None:
        self._call(["rsync", "-rLptz", "--rsh", shlex.join(self._ssh()), *arguments])

    def _ssh(self) -> list[str]:
        return ["ssh", *_as_options("LogLevel=ERROR", *_ALWAYS), *self.settings.options()]

    def _call(
        self, command: list[str], allowed: tuple[int, ...] = (0,), stdin: bytes = b""
    ) -> subprocess.CompletedProcess[bytes]:
        done = subprocess.run(command, input=stdin, capture_output=True, check=False)
        if done.returncode in allowed:
            return done
        said = done.stderr.decode(errors="replace").strip()[-2000:]
        if "Host key verification failed" in said:
            raise self._distrust(has_changed="has changed" in said)
        raise ConnectionError(f"{command[0]} to {self.login} failed: {said or done.returncode}")

    def _distrust(self, has_changed: bool) -> HostKeyError:
        advice = f"Check its fingerprint with its administrator while you run {self.command_line()}"
        if self.settings.known_hosts:
            advice = "Only a head that this computer started is trusted; `dgsweep down` ends it."
        fault = "has changed" if has_changed else "is not known"
        return HostKeyError(
            f"the SSH host key of {self.host} {fault}, so it gets nothing. {advice}"
        )


def write_ssh_wrapper(folder: Path, options: list[str]) -> None:
    """Makes an `ssh` for the front of Ray's PATH, since Ray turns the check of host keys off.

    ssh keeps the first value of each option, so these win over Ray's.
    """
    # A connection that Ray shares may have been opened without the check.
    forced = shlex.join([*options, *_as_options("ControlPath=none", *_ALWAYS)])
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "ssh").write_text(f'{_WRAPPER_START}exec ssh {forced} "$@"\n')
    (folder / "ssh").chmod(0o700)


def _as_options(*settings: str) -> list[str]:
    return [word for setting in settings for word in ("-o", setting)]


def _literal(text: str) -> str:
    """Escapes percent signs, which ssh would expand."""
    return text.replace("%", "%%")
