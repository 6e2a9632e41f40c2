import numpy as np
import pytest

from dgsweep.errors import InputError
from dgsweep.store.record import Record
from dgsweep.store.store import Store
from tests.helpers import dgsweep, run


def a_record():
    draws = np.random.default_rng(0).random((2, 50, 12), dtype=np.float32)
    return Record({"stack": ["key"]}, np.arange(50) * 2, {"final": draws[0], "epoch-1": draws[1]})


def test_a_record_comes_back_whole(tmp_path):
    store, record = Store(tmp_path), a_record()
    store.write_record("key", record)
    np.testing.assert_equal(vars(store.read_record("key")), vars(record))
    assert store.finished(["key", "other"]) == {"key": record.about}


@pytest.mark.parametrize(
    "damage", [lambda d: d[:-9], lambda d: b"", lambda d: d[:400] + b"xx" + d[402:]]
)
def test_a_damaged_record_counts_as_absent(tmp_path, damage):
    store, path = Store(tmp_path), tmp_path / "records/key.parquet"
    store.write_record("key", a_record())
    path.write_bytes(damage(path.read_bytes()))
    assert store.read_record("key") is None
    assert not store.finished(["key"])


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path, monkeypatch):
    def full_disk(_):
        raise OSError(28, "No space left on device")

    store = Store(tmp_path)
    store.weights.write("key", b"old")
    monkeypatch.setattr("os.fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        store.weights.write("key", b"new")
    assert [path.read_bytes() for path in (tmp_path / "weights").iterdir()] == [b"old"]


def test_a_newer_format_is_refused(tmp_path):
    (tmp_path / "dgsweep-store.json").write_text('{"format": 99}')
    with pytest.raises(InputError, match="format 99"):
        Store(tmp_path)


def test_reading_what_is_not_a_store_says_so(tmp_path):
    assert "not a dgsweep store" in dgsweep("status", tmp_path, status=2).stderr


def test_a_finished_store_holds_no_weights_and_can_be_moved(tmp_path):
    rows = run(tmp_path)
    assert {path.suffix for path in (tmp_path / "out").rglob("*.*")} == {".json", ".parquet"}
    (tmp_path / "out").rename(tmp_path / "moved")
    assert run(tmp_path, out="moved") == rows
