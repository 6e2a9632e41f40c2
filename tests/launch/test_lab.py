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
from tests.launch.sshd import ISOLATED, PRIVATE_RUN, SSHD, machine

# The worker has its own processes and its own folder for Ray, as another machine would.
_SCRIPT = f"""
set -e
ip link set lo up
{PRIVATE_RUN}
{SSHD} -f head.conf
mkdir -m 700 "$SCRATCH"
unshare --pid --fork --mount-proc sh -c \\
  'mount -t tmpfs -o mode=700 none "$SCRATCH" && exec {SSHD} -D -f worker.conf' > /dev/null 2>&1 &
cp "$(command -v sleep)" raylet && {{ ./raylet 6000 > /dev/null 2>&1 & }}
while sleep 1; do ps -eww -o args; done > command-lines 2>&1 &
until ssh-keyscan 127.0.0.2 2> /dev/null | grep -q .; do sleep 0.1; done
launch() {{ {sys.executable} -m dgsweep launch ssh.yaml "my sweep's.yaml" --yes --set seeds=2; }}
launch > refusal 2>&1 || find head worker -type f > files-at-refusal
cat worker.known >> known_hosts
launch
ps -eww -o stat,args > processes
"""
# Stands in for `ray start`, which would double the test's time.
_WORKER_START = (
    'printf %s "$RAY_HEAD_IP $HF_TOKEN" | cksum > started; echo "$RAY_AUTH_TOKEN" > ../token;'
    " setsid -f ../raylet 7000"
)


@pytest.fixture
def lab(ssh_client, monkeypatch):
    Path("known_hosts").write_text(machine("head", "127.0.0.1"))
    Path("worker.known").write_text(machine("worker", "127.0.0.2"))
    Path("head/.ray").mkdir()
    Path("head/.ray/auth_token").write_text("the login's own")

    def on_loopback(config):
        config["provider"] |= {"head_ip": "127.0.0.1", "worker_ips": ["127.0.0.2"]}
        config["auth"] = {"ssh_user": "root", "ssh_private_key": "key"}
        config["setup_commands"] = []
        config["worker_start_ray_commands"] = [_WORKER_START]
        config["metadata"]["dgsweep"] = {"environment": sys.prefix, "max_hours": 0.4}

    name = read_cluster_file(str(cluster_file("ssh.yaml", on_loopback))).name
    scratch = subprocess.check_output(f"echo {Nodes(name, '').scratch}", shell=True, text=True)
    monkeypatch.setenv("SCRATCH", scratch.strip())
    yield
    shutil.rmtree(scratch.strip(), ignore_errors=True)


@pytest.mark.usefixtures("lab")
@pytest.mark.cluster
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
        [*ISOLATED, "bash", "-c", _SCRIPT],
        env=os.environ | KEYS | {"WANDB_MODE": "disabled"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        check=False,
    )
    assert launched.returncode == 0, launched.stdout

    out = Path("runs/my sweep's")
    assert "2 trials, 2 done" in launched.stdout
    assert "combined" in (out / "report/report.md").read_text()
    (winner,) = (out / "report/winners").glob("*.yaml")
    assert load_sweep(str(winner)).vectors == str(tmp_path / "my $vectors.txt")
    assert [row["status"] for row in results(out)] == ["done", "done"]

    alive = [line for line in Path("processes").read_text().splitlines() if line[0] != "Z"]
    rays = [line.split(None, 1)[1] for line in alive if "ray" in line and "bash -c" not in line]
    assert [line for line in rays if "ssh" not in line] == ["./raylet 6000"]

    assert "gcs_server" in Path("command-lines").read_text()
    assert "host key of 127.0.0.2 is not known" in Path("refusal").read_text()
    assert len(Path("files-at-refusal").read_text().splitlines()) == 3
    sent = subprocess.check_output("cksum", input=f"127.0.0.1 {KEYS['HF_TOKEN']}".encode())
    assert Path("worker/started").read_bytes() == sent
    assert Path("head/.ray/auth_token").read_text() == "the login's own"

    def holders(secret):
        files = (path for path in Path().rglob("*") if path.is_file())
        return [str(path) for path in files if secret in path.read_bytes()]

    assert holders(b"s3cr3t") == []
    assert holders(Path("key").read_bytes()) == ["key"]
    assert holders(Path("token").read_bytes().strip()) == ["token"]
