"""Nothing goes to a machine that is not the one that the user, or the launch, has seen."""

import subprocess
from pathlib import Path

import pytest

from dgsweep.launch.ssh import HostKeyError, Remote, SshSettings, write_ssh_wrapper
from tests.helpers import dgsweep
from tests.launch.pretend import cluster_file
from tests.launch.sshd import machine, through_a_pipe

pytestmark = pytest.mark.usefixtures("ssh_client")


def a_lab():
    def edit(config):
        config["provider"]["head_ip"], config["auth"] = "127.0.0.1", through_a_pipe("head")

    return cluster_file("ssh.yaml", edit)


def as_ray_connects(wrapper, command):
    from ray.autoscaler._private.command_runner import SSHOptions

    options = SSHOptions(None, str(Path.cwd())).to_ssh_options_list()
    path = f"PATH={wrapper.absolute()}:$PATH"
    call = ["sh", "-c", f'{path} ssh "$@"', "-", *options, "root@127.0.0.1", command]
    return subprocess.run(call, capture_output=True, text=True, check=False)


@pytest.mark.parametrize("fault", ["is not known", "has changed"])
def test_a_head_with_a_wrong_host_key_is_refused(fault):
    if fault == "has changed":
        Path("known_hosts").write_text(machine("head", "127.0.0.1"))
    machine("head", "127.0.0.1")
    # Without --yes, a launch that went on would stop at its question.
    said = dgsweep("launch", a_lab(), "demo", status=2).output
    assert f"host key of 127.0.0.1 {fault}" in said
    assert [path.name for path in Path("head").iterdir()] == [".bashrc"]


def test_the_file_of_another_ray_cluster_is_not_replaced():
    Path("known_hosts").write_text(machine("head", "127.0.0.1"))
    Path("head/ray_bootstrap_config.yaml").write_text('{"cluster_name": "mine"}')
    assert "ray_bootstrap_config.yaml" in dgsweep("launch", a_lab(), "demo", status=2).output


def test_rays_own_connections_to_a_lab_go_by_the_users_known_hosts():
    known = machine("head", "127.0.0.1")
    write_ssh_wrapper(Path("wrapper"), SshSettings(through_a_pipe("head")).options())
    assert "verification failed" in as_ray_connects(Path("wrapper"), "echo in").stderr
    Path("known_hosts").write_text(known)
    assert as_ray_connects(Path("wrapper"), "echo in").stdout == "in\n"


def test_rays_own_connections_learn_a_new_instances_key_and_hold_to_it():
    machine("head", "127.0.0.1")
    settings = SshSettings(through_a_pipe("head"), Path("100% my hosts").absolute())
    head = Remote("127.0.0.1", settings)
    with pytest.raises(HostKeyError, match="is not known"):
        head.run("true")
    write_ssh_wrapper(Path("wrapper"), settings.options("accept-new"))
    assert as_ray_connects(Path("wrapper"), "echo in").stdout == "in\n"
    head.send(Path("key.pub"), "sent/key.pub")
    assert Path("head/sent/key.pub").exists()

    machine("head", "127.0.0.1")
    assert "verification failed" in as_ray_connects(Path("wrapper"), "touch secret").stderr
    with pytest.raises(HostKeyError, match="has changed"):
        head.send(Path("key"), "secret")
    assert not Path("head/secret").exists()
