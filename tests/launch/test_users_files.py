"""What a launch brings back replaces only what dgsweep wrote."""

import io
import zipfile
from pathlib import Path
from types import SimpleNamespace

import pytest

from dgsweep.analysis.stored_sweep import StoredSweep
from dgsweep.errors import InputError
from dgsweep.launch.cluster_file import read_cluster_file
from dgsweep.launch.following import Follower
from dgsweep.launch.lab import Lab
from dgsweep.launch.messages import Status
from dgsweep.store.store import Store
from tests.analysis.made_up import MadeUp
from tests.helpers import dgsweep
from tests.launch.pretend import a_job, cluster_file
from tests.launch.sshd import machine, through_a_pipe


@pytest.fixture
def lab(ssh_client):
    def edit(config):
        config["provider"]["head_ip"], config["auth"] = "127.0.0.1", through_a_pipe("head")

    Path("known_hosts").write_text(machine("head", "127.0.0.1"))
    return cluster_file("ssh.yaml", edit)


@pytest.mark.parametrize(("option", "name"), [("--to", "report.csv"), ("--out", "plan.parquet")])
def test_a_users_file_in_the_way_is_refused_before_the_cluster_starts(lab, option, name):
    Path("mine").mkdir()
    Path("mine", name).write_text("my work")
    assert name in dgsweep("launch", lab, "demo", option, "mine", status=2).output
    assert not Path("head/.dgsweep").exists()


def test_a_fetched_report_replaces_only_its_own_unchanged_files():
    def fetch(files):
        archive = io.BytesIO()
        with zipfile.ZipFile(archive, "w") as report:
            for name, text in files.items():
                report.writestr(name, text)
        provider = SimpleNamespace(
            fetch_store=lambda _: None, read_mail=lambda _: archive.getvalue()
        )
        Follower(provider, print).collect(Status(job=a_job(), has_report=True), a_job())

    fetch({"report.md": "first", "winners/old.yaml": "a: 1", "../outside": "no", "/top": "no"})
    fetch({"report.md": "second"})
    assert [path.name for path in Path().rglob("[!.]*.*")] == ["report.md"]
    assert not Path("outside").exists()
    Path("report/report.md").write_text("second, with my notes")
    with pytest.raises(InputError, match="has changed since"):
        fetch({"report.md": "third"})
    assert Path("report/report.md").read_text() == "second, with my notes"


def test_copying_a_store_loses_no_sweep_and_carries_no_file_of_the_users(lab):
    provider, job = Lab(read_cluster_file(str(lab))), a_job()
    place = Path("head", provider.nodes.home, job.store)
    here, there = MadeUp(Path("out")), MadeUp(place)
    here.add("kitchen", "erm", 70)
    plan = here.report().manifest
    # As the last release left a sweep of parts, with no copy of its plan.
    here.store.part("mine").write_manifest(plan, here._table)
    here.store.write_parts("mine", ["mine"])
    for kept in Path("out/sweeps").iterdir():
        kept.unlink()
    here.store.answers.write("paid", b"{}")
    Path("out/records/notes.txt").write_text("mine")
    provider.send_store(job)
    assert Store(place).answers.present() == {"paid"} and not list(place.rglob("notes.txt"))

    there.trials = list(here.trials)
    there._methods |= here._methods
    there.add("kitchen", "coral", 80)
    there.report()
    (place / "records/notes.txt").write_text("theirs")
    provider.fetch_store(job)

    def methods(*sweeps):
        return [
            trial.method for trial in StoredSweep.open("out", sweeps).part(None).manifest.trials
        ]

    assert (methods(), methods(plan.id)) == (["erm", "coral"], ["erm"])
    assert (
        Store("out").read_record("stage1") and Path("out/records/notes.txt").read_text() == "mine"
    )
