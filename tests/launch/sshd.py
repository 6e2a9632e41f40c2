"""A real sshd, and an ssh client that reads none of this machine's settings."""

import os
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

ISOLATED = ["unshare", "--net", "--pid", "--fork", "--mount-proc", "--kill-child"]
SSHD = shutil.which("sshd", path=f"{os.environ['PATH']}:/usr/sbin")
PRIVATE_RUN = "mount -t tmpfs none /run && mkdir /run/sshd"
_SSHD_CONFIG = """\
ListenAddress {address}
HostKey {folder}/{name}.key
AuthorizedKeysFile {folder}/key.pub
PidFile none
StrictModes no
SetEnv HOME={folder}/{name} RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0
ForceCommand cd && eval "$SSH_ORIGINAL_COMMAND"
"""


@pytest.fixture
def ssh_client(tmp_path, monkeypatch):
    """The user's key is `key`, and the hosts that they know are in `known_hosts`."""
    missing = [name for name in ("unshare", "ip", "ps", "ssh", "rsync") if not shutil.which(name)]
    if missing or not SSHD:
        pytest.skip(f"needs {', '.join(missing) or 'sshd'}")
    if subprocess.run([*ISOLATED, "true"], capture_output=True, check=False).returncode:
        pytest.skip("needs the right to make PID and network namespaces")
    make_key("key")
    Path("ssh_config").write_text(f"UserKnownHostsFile {tmp_path}/known_hosts\n")
    Path("bin").mkdir()
    Path("bin/ssh").write_text(
        f'#!/bin/sh\nexec {shutil.which("ssh")} -F {tmp_path}/ssh_config "$@"'
    )
    Path("bin/ssh").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.environ['PATH']}")


def make_key(name):
    Path(name).unlink(missing_ok=True)
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", name], check=True)


def machine(name, address):
    """Makes its home NAME, its host key and NAME.conf, and gives its line for known_hosts."""
    make_key(f"{name}.key")
    Path(f"{name}.conf").write_text(
        _SSHD_CONFIG.format(folder=Path.cwd(), name=name, address=address)
    )
    Path(name).mkdir(exist_ok=True)
    Path(name, ".bashrc").touch()
    return f"{address} {Path(f'{name}.key.pub').read_text()}"


def through_a_pipe(name):
    """An `auth` that starts a machine's sshd for each connection, so that no port is opened."""
    serve = f"{PRIVATE_RUN} && exec {SSHD} -i -f {Path.cwd()}/{name}.conf"
    proxy = shlex.join(["unshare", "--mount", "--net", "sh", "-c", serve])
    return {"ssh_user": "root", "ssh_private_key": f"{Path.cwd()}/key", "ssh_proxy_command": proxy}
