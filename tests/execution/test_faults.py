import contextlib
import errno
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from dgsweep.store import retries
from dgsweep.store.local import LocalFiles
from dgsweep.store.store import Store
from tests.execution.chaos import FAULTS, filled
from tests.helpers import dgsweep, finish, predictions, run, start, sweep_file


@pytest.mark.skipif(sys.platform != "linux", reason="it limits other processes' files")
@pytest.mark.cluster
def test_a_cluster_survives_one_fault_of_each_kind():
    command = [sys.executable, "-m", "tests.execution.chaos", "--faults", str(len(FAULTS))]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.cluster
def test_two_drivers_on_one_store_corrupt_nothing(tmp_path):
    options = {"orderings": "all", "methods": ["init", "ewc", "hat"], "targets": ["dvd", "kitchen"]}
    expected = run(tmp_path, out="alone", **options)
    arguments = ("run", tmp_path / "sweep.yaml", "--out", tmp_path / "out", "--in-process")
    for driver in [start(*arguments) for _ in range(2)]:
        finish(driver)
    assert predictions(tmp_path / "out") == predictions(tmp_path / "alone")
    assert run(tmp_path, **options) == expected


@pytest.mark.parametrize("refusals", [2, 1000])
def test_a_full_disk_is_waited_out_or_stops_the_run_without_failing_a_trial(
    tmp_path, monkeypatch, refusals
):
    expected, write, left = run(tmp_path, out="calm"), LocalFiles.write, iter(range(refusals))

    def write_unless_full(self, path, data):
        if path.startswith("records/") and next(left, None) is not None:
            raise OSError(errno.ENOSPC, "No space left on device")
        write(self, path, data)

    with monkeypatch.context() as patch:
        patch.setattr(retries, "PAUSES", (0, 0, 0))
        patch.setattr(LocalFiles, "write", write_unless_full)
        arguments = ("run", sweep_file(tmp_path), "--out", tmp_path / "out", "--in-process")
        result = dgsweep(*arguments, status=int(refusals > 3))
    assert ("No space left on device" in result.stderr) == (refusals > 3)
    assert not Store(tmp_path / "out").failures()
    assert run(tmp_path) == expected


def run_on_a_disk_that_fills(folder):
    """Runs in a process of its own, in which `folder / "disk"` is a small file system."""
    disk, write = folder / "disk", LocalFiles.write
    with contextlib.ExitStack() as ballast, pytest.MonkeyPatch.context() as patch:

        def write_and_fill(self, path, data):
            write(self, path, data)
            if path.startswith("records/") and not (disk / "ballast").exists():
                ballast.enter_context(filled(disk))

        patch.setattr(retries, "PAUSES", (0,))
        patch.setattr(LocalFiles, "write", write_and_fill)
        said = dgsweep("run", folder / "sweep.yaml", "--out", disk, "--in-process", status=1).stderr
    assert "No space left on device" in said and str(disk) in said
    assert not list(disk.rglob("*.partial")) and not Store(disk).failures()
    run(folder, out="disk")
    assert predictions(disk) == predictions(folder / "calm")


def test_a_real_disk_that_fills_stops_the_run_and_loses_nothing(tmp_path):
    (tmp_path / "disk").mkdir()
    mount = 'mount -t tmpfs -o size=4m none "$0/disk" && exec "$@"'
    inside = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, tmp_path]
    if not shutil.which("unshare") or subprocess.run([*inside, "true"]).returncode:
        pytest.skip("it needs to mount a file system in a namespace of its own")
    run(tmp_path, out="calm")
    code = (
        "import pathlib, sys; from tests.execution import test_faults\n"
        "test_faults.run_on_a_disk_that_fills(pathlib.Path(sys.argv[1]))"
    )
    command = [*inside, sys.executable, "-c", code, tmp_path]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
