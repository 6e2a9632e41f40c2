import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from dgsweep.launch.cluster_file import read_cluster_file
from dgsweep.launch.templates import cluster_templates
from tests.helpers import dgsweep, wait_until
from tests.launch.pretend import cluster_file


def test_init_writes_files_that_work_and_overwrites_none():
    Path("cluster").mkdir()
    Path("cluster/kuberay.yaml").write_text("mine")
    assert "Kept cluster/kuberay.yaml" in dgsweep("init").output
    assert Path("cluster/kuberay.yaml").read_text() == "mine"
    assert len(list(Path("cluster").iterdir())) == 4
    for name in ("aws", "ssh"):
        said = dgsweep("launch", f"cluster/{name}.yaml", "sweep.yaml", "--dry-run").output
        assert "trials" in said and "Time limit" in said
    assert "fill in HEAD_ADDRESS" in dgsweep("launch", "cluster/ssh.yaml", "demo", status=2).output


@pytest.mark.parametrize("name", ["aws.yaml", "ssh.yaml"])
def test_plain_ray_accepts_the_file(name):
    from ray.autoscaler._private.util import prepare_config, validate_config

    config = prepare_config(yaml.safe_load((cluster_templates() / name).read_bytes()))
    validate_config(config)
    assert "0.0.0.0" not in str(config) and "ray-wheels" not in str(config)


def test_omitted_commands_do_not_get_rays_unsafe_defaults():
    file = cluster_file("aws.yaml", lambda config: config.pop("head_start_ray_commands"))
    commands = read_cluster_file(str(file)).config["head_start_ray_commands"]
    assert "--dashboard-host=127.0.0.1" in commands[-1]


def test_the_default_sweep_is_papers():
    assert "papers: " in dgsweep("launch", cluster_file("aws.yaml"), "--dry-run").output


@pytest.mark.parametrize(
    ("template", "key", "value", "message"),
    [
        ("aws.yaml", "cluster_name", "a; reboot", "cluster_name must be"),
        ("aws.yaml", "max_wrokers", 2, "max_wrokers"),
        ("aws.yaml", "max_workers", 0, "nothing could train"),
        ("aws.yaml", "auth_mode", "disabled", "token must stay on"),
        ("aws.yaml", "head_start_ray_commands", ["ray start --dashboard-host 0.0.0.0"], "opens"),
        ("aws.yaml", "provider.type", "gcp", "aws or local"),
        ("aws.yaml", "provider.region", "eu-west-1", "us-west-2a is not in eu-west-1"),
        ("aws.yaml", "metadata.dgsweep.max_huors", 1, "did you mean 'max_hours'"),
        ("aws.yaml", "metadata.dgsweep.ssh_from", "0.0.0.0/0", "much of the internet"),
        ("aws.yaml", "available_node_types.l4.node_config.InstanceTpye", "x", "InstanceTpye"),
        ("aws.yaml", "available_node_types.l4.node_config.UserData", "x", "time limit"),
        ("aws.yaml", "available_node_types.l4.node_config.KeyName", "x", "every node type"),
        ("aws.yaml", "metadata.dgswep", {"max_hours": 1}, "did you mean 'dgsweep'"),
        ("aws.yaml", "provider.availabilty_zone", "x", "did you mean 'availability_zone'"),
        ("aws.yaml", "file_mounts", {"/there": "/no/such/place"}, "there is no /no/such/place"),
        ("aws.yaml", "available_node_types.l4.min_workers", 9, "more than max_workers"),
        ("aws.yaml", "available_node_types.head.max_workers", 4, "cannot have workers"),
        ("aws.yaml", "available_node_types.l4.node_config.SubnetIds", 5, "must be a list"),
        ("ssh.yaml", "provider.head_ip", "-oProxyCommand=x", "needs a head_ip"),
        ("ssh.yaml", "provider.worker_ips", ["HEAD_ADDRESS"], "listed twice"),
        ("ssh.yaml", "worker_start_ray_commands", ["ray stop; ray start"], "remove `ray stop`"),
    ],
)
def test_a_bad_cluster_file_is_explained(template, key, value, message):
    def edit(config):
        *parents, last = key.split(".")
        for parent in parents:
            config = config[parent]
        config[last] = value

    file = cluster_file(template, edit)
    assert message in dgsweep("launch", file, "demo", "--dry-run", status=2).output


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--out", "here"], "must outlive the instances"),
        (["--max-hours", "nan"], "--max-hours must be"),
        (["--max-hours", "0"], "--max-hours must be"),
        (["--ssh-from", "home"], "expected an IPv4"),
        (["--set", "vectors=absent.txt"], "there is no file"),
    ],
)
def test_a_bad_option_is_explained(options, message):
    arguments = ("launch", cluster_file("aws.yaml"), "demo", "--dry-run", *options)
    assert message in dgsweep(*arguments, status=2).output


def test_the_slurm_job_keeps_to_its_allotment_and_requeues_itself(tmp_path):
    stubs = {
        "scontrol": 'echo "scontrol $*" >> calls; [ "$1" != show ] || printf "a\\nb\\n"',
        "srun": 'echo "srun $*" >> calls; mkdir -p "$RAY_TMPDIR/ray"'
        '; echo a:1 > "$RAY_TMPDIR/ray/ray_current_cluster"; exec sleep 3600',
        "dgsweep": 'printf "<%s>" "$@" >> calls; rm -r "$RAY_TMPDIR"; exec sleep 3600',
    }
    for name, script in stubs.items():
        Path(name).write_text(f"#!/bin/sh\n{script}\n")
        Path(name).chmod(0o755)
    calls = Path("calls")
    calls.touch()
    allotment = {
        "PATH": f"{tmp_path}:{Path(sys.executable).parent}:{os.environ['PATH']}",
        "SLURM_JOB_ID": str(os.getpid()),
        "SLURM_JOB_NODELIST": "[a-b]",
        "SLURM_CPUS_PER_TASK": "3",
    }
    command = ["bash", cluster_templates() / "slurm.sbatch", "my sweep.yaml"]
    with subprocess.Popen(command, env=allotment, stdout=subprocess.PIPE) as job:
        wait_until(lambda: all(s in calls.read_text() for s in ("<run>", "list=b")), job)
        job.send_signal(signal.SIGUSR1)
        # The pipe closes only when everything that the job started has ended.
        job.communicate()
    said = calls.read_text()
    assert "<run><my sweep.yaml><--address><a:1>" in said
    assert said.count("ray start --block --num-cpus=3") == 2
    assert said.endswith(f"scontrol requeue {os.getpid()}\n")
