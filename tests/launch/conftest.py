import os
import signal

import pytest

from tests.aws import aws, bucket, moto_server
from tests.launch.sshd import ssh_client

__all__ = ["aws", "bucket", "moto_server", "ssh_client"]


@pytest.fixture(autouse=True)
def laptop(tmp_path, monkeypatch):
    """An empty home and working folder, no keys, and no way to ask for the public address."""
    (tmp_path / "home").mkdir()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("DGSWEEP_CACHE", str(tmp_path / "cache"))
    for name in [name for name in os.environ if name.startswith(("WANDB_", "HF_TOKEN"))]:
        monkeypatch.delenv(name)
    (tmp_path / "address").write_text("198.51.100.7\n")
    monkeypatch.setattr(
        "dgsweep.launch.aws.access.ADDRESS_SERVICE", (tmp_path / "address").as_uri()
    )
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)
