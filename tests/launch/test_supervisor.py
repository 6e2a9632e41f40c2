"""The head, with nobody watching; and the watcher, with the head in trouble."""

import time
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

from dgsweep.errors import DgsweepError, masked
from dgsweep.launch.following import Follower
from dgsweep.launch.messages import Status
from dgsweep.launch.supervisor import Supervisor
from dgsweep.store.local import LocalFiles
from tests.launch.pretend import PretendJob, a_job


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    for module in ("supervisor", "following"):
        monkeypatch.setattr(f"dgsweep.launch.{module}.POLL_SECONDS", 0.001)
    monkeypatch.setattr(Supervisor, "_post_report", lambda _: None)


def supervise(submit, keys="", **options):
    for part in ("job", "shared"):
        LocalFiles(Path()).write(f"{part}/keys.sh", keys.encode())
    Supervisor(a_job(**options), Path.cwd()).run(submit)
    assert Path("ended").exists()
    return Status.model_validate_json(Path("mailbox/status.json").read_text())


def test_the_time_limit_stops_the_job_and_the_cluster():
    job = PretendJob()
    status = supervise(job.submit, seconds=0.1)
    assert (status.exit_status, status.has_report, job.stopped) == (1, True, True)
    assert "time limit" in status.ending


def test_a_kept_cluster_lasts_until_the_time_limit():
    status = supervise(PretendJob(0).submit, seconds=0.5, keep=True)
    assert status.exit_status == 0
    assert time.time() >= status.job.deadline


def test_without_workers_the_head_gives_up_with_the_reason():
    job = PretendJob()
    job.found = replace(job.found, cpus=0, work_waits=True, refusal="MaxSpotInstanceCountExceeded")
    assert "MaxSpotInstanceCountExceeded" in supervise(job.submit).ending


def test_fetching_data_before_any_worker_is_wanted_is_not_a_wait():
    job = PretendJob()
    job.found = replace(job.found, cpus=0)
    assert "time limit" in supervise(job.submit, seconds=0.3).ending


def test_the_cluster_ends_if_the_job_cannot_be_submitted():
    def refuse(_):
        raise RuntimeError("no agent")

    assert "no agent" in supervise(refuse).ending


def test_a_mailbox_that_fails_for_a_while_loses_nothing(monkeypatch):
    write, failures = LocalFiles.write, iter(range(5))

    def flaky(files, path, data):
        if "keys" not in path and next(failures, None) is not None:
            raise OSError("slow down")
        write(files, path, data)

    monkeypatch.setattr(LocalFiles, "write", flaky)
    assert supervise(PretendJob(0, log="all done").submit).exit_status == 0
    assert Path("mailbox/job.log").read_text() == "all done"


@pytest.mark.parametrize(
    ("key", "shown"),
    [
        ("x", "mixup by ollama: 401 for sk-1234"),
        ("ollama", "mixup by ollama: 401 for sk-1234"),
        ("sk-1234", "mixup by ollama: 401 for ***"),
    ],
)
def test_logs_and_errors_hide_keys_and_not_placeholders(key, shown, monkeypatch):
    text = "mixup by ollama: 401 for sk-1234"
    supervise(PretendJob(0, log=text).submit, keys=f"export OPENAI_API_KEY={key}\n")
    monkeypatch.setenv("OPENAI_API_KEY", key)
    assert Path("mailbox/job.log").read_text() == masked(text) == shown


def test_the_follower_waits_out_a_lost_connection_and_shows_each_line_once():
    job, said = a_job(), []
    statuses = iter([Status(job=job, log_length=6), None, None])
    logs = iter([b"one\ntw", b"one\ntwo\n"])

    def status():
        if found := next(statuses, Status(job=job, log_length=8, exit_status=0)):
            return found
        raise ConnectionError("No route.")

    provider = SimpleNamespace(status=status, read_mail=lambda _: next(logs))
    assert Follower(provider, said.append).follow().exit_status == 0
    assert said == ["one", "No contact with the cluster; still trying. No route.", "two"]


@pytest.mark.parametrize(("is_up", "message"), [(False, "has gone"), (True, "stopped answering")])
def test_the_follower_notices_a_dead_head(is_up, message):
    status = Status(job=a_job())
    provider = SimpleNamespace(status=lambda: status, is_up=lambda: is_up)
    with pytest.raises(DgsweepError, match=message):
        Follower(provider, print).follow()
