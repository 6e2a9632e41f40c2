import errno
import subprocess
import sys
from pathlib import Path

import pytest

from dgsweep.store import patience
from dgsweep.store.local import LocalFiles
from dgsweep.store.store import Store
from tests.execution.chaos import FAULTS
from tests.helpers import dgsweep, predictions, run, start, sweep_file


@pytest.mark.skipif(sys.platform != "linux", reason="it limits other processes' files")
def test_a_cluster_survives_one_fault_of_each_kind():
    command = [sys.executable, "-m", "tests.execution.chaos", "--faults", str(len(FAULTS))]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_two_drivers_on_one_store_corrupt_nothing(tmp_path):
    options = {"orderings": "all", "methods": ["init", "ewc", "hat"], "targets": ["dvd", "kitchen"]}
    expected = run(tmp_path, out="alone", **options)
    arguments = ("run", tmp_path / "sweep.yaml", "--out", tmp_path / "out", "--in-process")
    for driver in [start(*arguments) for _ in range(2)]:
        output = driver.communicate(timeout=300)[0]
        assert driver.returncode == 0, output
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
        patch.setattr(patience, "PAUSES", (0, 0, 0))
        patch.setattr(LocalFiles, "write", write_unless_full)
        arguments = ("run", sweep_file(tmp_path), "--out", tmp_path / "out", "--in-process")
        result = dgsweep(*arguments, status=int(refusals > 3))
    assert ("No space left on device" in result.stderr) == (refusals > 3)
    assert not Store(tmp_path / "out").failures()
    assert run(tmp_path) == expected
