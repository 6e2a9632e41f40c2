"""A real launch, over SSH to a real Ray, in namespaces that hold nothing else."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from dgsweep.datasets.demo import demo_reviews
from dgsweep.launch.cluster_file import read_cluster_file
from dgsweep.launch.nodes import Nodes
from dgsweep.sweeps.sweep import load_sweep
from tests.helpers import results, sweep_file
from tests.launch.pretend import KEYS, cluster_file

_ISOLATED = ["unshare", "--net", "--pid", "--fork", "--mount-proc", "--kill-child"]
_SSHD = shutil.which("sshd", path=f"{os.environ['PATH']}:/usr/sbin")
_SSHD_CONFIG = """\
ListenAddress 127.0.0.1
HostKey {folder}/key
AuthorizedKeysFile {folder}/key.pub
PidFile none
StrictModes no
SetEnv HOME={folder}/head RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0
ForceCommand cd && eval "$SSH_ORIGINAL_COMMAND"
"""
_SCRIPT = """
set -e
ip link set lo up
mount -t tmpfs none /run && mkdir /run/sshd
"$1" -f sshd_config
cp "$(command -v sleep)" raylet && { ./raylet 600 > /dev/null 2>&1 & }
while sleep 1; do ps -eww -o args; done > command-lines 2>&1 &
"$2" -m dgsweep launch ssh.yaml "my sweep's.yaml" --yes --set seeds=2
ps -eww -o stat,args > processes
"""


@pytest.fixture
def lab(tmp_path):
    missing = [name for name in ("unshare", "ip", "ps", "ssh", "rsync") if not shutil.which(name)]
    if missing or not _SSHD:
        pytest.skip(f"needs {', '.join(missing) or 'sshd'}")
    if subprocess.run([*_ISOLATED, "true"], capture_output=True, check=False).returncode:
        pytest.skip("needs the right to make PID and network namespaces")
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", "key"], check=True)
    Path("sshd_config").write_text(_SSHD_CONFIG.format(folder=tmp_path))
    Path("head").mkdir()
    Path("head/.bashrc").touch()

    def on_loopback(config):
        config["provider"]["head_ip"] = "127.0.0.1"
        config["auth"] = {"ssh_user": "root", "ssh_private_key": "key"}
        config["setup_commands"] = []
        config["metadata"]["dgsweep"] = {"environment": sys.prefix, "max_hours": 0.07}

    name = read_cluster_file(str(cluster_file("ssh.yaml", on_loopback))).name
    yield
    subprocess.run(["sh", "-c", f"rm -rf {Nodes(name, '').scratch}"], check=True)


@pytest.mark.usefixtures("lab")
def test_the_demo_runs_from_launch_to_fetched_report(tmp_path):
    words = {word for review in demo_reviews(4, 60, 2) for word in review.body.split()}
    Path("my $vectors.txt").write_text("".join(f"{w} 0.1 0.2 {len(w)}\n" for w in words))
    sweep_file(
        tmp_path,
        "my sweep's.yaml",
        methods=["combined"],
        vectors="my $vectors.txt",
        resources={"slots": 1},
    )
    launched = subprocess.run(
        [*_ISOLATED, "bash", "-c", _SCRIPT, "-", _SSHD, sys.executable],
        env=os.environ | KEYS | {"WANDB_MODE": "disabled"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=330,
        check=False,
    )
    assert launched.returncode == 0, launched.stdout

    out = Path("runs/my sweep's")
    assert "2 trials, 2 done" in launched.stdout
    assert "combined" in (out / "report/report.md").read_text()
    (winner,) = (out / "report/winners").iterdir()
    assert load_sweep(str(winner)).vectors == str(tmp_path / "my $vectors.txt")
    assert [row["status"] for row in results(out)] == ["done", "done"]

    alive = [line for line in Path("processes").read_text().splitlines() if line[0] != "Z"]
    rays = [line.split(None, 1)[1] for line in alive if "ray" in line and "bash -c" not in line]
    assert [line for line in rays if "ssh" not in line] == ["./raylet 600"]

    assert "gcs_server" in Path("command-lines").read_text()
    files = (path for path in Path().rglob("*") if path.is_file())
    assert not [path for path in files if b"s3cr3t" in path.read_bytes()]
