import time
from pathlib import Path
from types import SimpleNamespace

import pytest

from dgsweep.launch.lab_workers import Workers
from dgsweep.launch.nodes import Nodes
from dgsweep.launch.ssh import Remote, SshSettings
from tests.launch.sshd import machine, through_a_pipe


@pytest.mark.usefixtures("ssh_client")
def test_a_worker_that_is_down_is_left_out_and_a_failed_set_up_is_shown(tmp_path):
    Path("known_hosts").write_text(machine("worker", "127.0.0.2"))
    logins = {"127.0.0.2": through_a_pipe("worker"), "127.0.0.3": through_a_pipe("absent")}
    head = SimpleNamespace(onward=lambda host: Remote(host, SshSettings(logins[host])))
    nodes = Nodes(tmp_path.parent.name + tmp_path.name, "")
    workers = Workers(head, list(logins), nodes)
    workers.check()
    assert workers.describe().startswith("127.0.0.2\nleft out: ssh to root@127.0.0.3 failed")

    Path("shared").mkdir()
    config = {
        "provider": {"head_ip": "127.0.0.1"},
        "file_mounts": {nodes.shared: "shared"},
        "setup_commands": ["echo no space left; false"],
        "worker_start_ray_commands": ["touch started"],
    }
    workers.start(config, b"", time.time() + 3600)
    [absence] = workers.wait(3600)
    assert "127.0.0.2 has not joined" in absence and "no space left" in absence
    assert not Path("worker/started").exists()
