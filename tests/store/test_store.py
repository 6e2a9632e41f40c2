"""What every store does, in a folder and on S3."""

import pickle
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings

from dgsweep.errors import InputError
from dgsweep.store.answers import Answers
from dgsweep.store.local import LocalFiles
from dgsweep.store.record import Record
from dgsweep.store.store import Store
from tests.aws import REGION
from tests.helpers import DAMAGES, a_record, damaged, dgsweep, results, run, sweep_file


@pytest.fixture(params=["folder", "s3"])
def store(request, tmp_path):
    if request.param == "folder":
        return Store(tmp_path / "my störe")
    return Store(f"s3://{request.getfixturevalue('bucket')}/my störe?region={REGION}")


def test_a_record_comes_back_whole(store):
    record = a_record()
    store.write_record("key", record)
    np.testing.assert_equal(vars(store.read_record("key")), vars(record))
    assert store.finished(["key", "other"]) == {"key": record.metadata}


@pytest.mark.parametrize(
    "damage", [lambda d: d[:-9], lambda d: b"", lambda d: d[:400] + b"xx" + d[402:]]
)
def test_a_damaged_record_counts_as_absent(store, damage):
    store.write_record("key", a_record())
    store.files.write("records/key.parquet", damage(store.files.read("records/key.parquet")))
    assert store.read_record("key") is None
    assert not store.finished(["key"])


@settings(max_examples=300)
@given(DAMAGES)
def test_no_damage_to_a_record_or_to_answers_passes_for_content(damage):
    with tempfile.TemporaryDirectory() as folder:
        store, metadata = Store(folder), {"stack": ["key"], "curve": list(range(300))}
        record = Record(metadata, np.arange(3), {"final": np.eye(3, dtype=np.float32)})
        store.write_record("key", record)
        Answers(store.answers, "model").add({"prompt": [0.25, 0.75]})
        for path in Path(folder).glob("*/*"):
            path.write_bytes(damaged(path.read_bytes(), *damage))
        if found := store.read_record("key"):
            np.testing.assert_equal(vars(found), vars(record))
        assert store.finished(["key"]) in ({}, {"key": metadata})
        assert Answers(store.answers, "model").read() in ({}, {"prompt": [0.25, 0.75]})


def test_a_shelf_lists_replaces_and_discards(store):
    assert (store.weights.present(), store.weights.read("a")) == (set(), None)
    for key, data in [("a", b"old"), ("a", b"new"), ("b", memoryview(b"other"))]:
        store.weights.write(key, data)
    assert (store.weights.present(), store.weights.read("a")) == ({"a", "b"}, b"new")
    store.weights.discard(["a", "never written"])
    assert store.weights.present() == {"b"}


def test_a_record_replaces_its_stages_failure(store):
    for key in "abc":
        store.write_failure(key, f"{key} diverged")
    store.write_record("a", a_record())
    store.forget_failures(["b"])
    store.files.write("failures/damaged.json", b'{"cau')
    assert store.failures() == {"c": "c diverged"}


def test_a_store_can_be_sent_to_a_worker(store):
    pickle.loads(pickle.dumps(store)).weights.write("key", b"from afar")
    assert Store(store.location).weights.read("key") == b"from afar"


def test_a_newer_format_is_refused(store):
    store.files.write("dgsweep-store.json", b'{"format": 99}')
    with pytest.raises(InputError, match="format 99"):
        Store(store.location)


def test_reading_what_is_not_a_store_says_so(store):
    assert "not a dgsweep store" in dgsweep("status", store.location, status=2).stderr


def test_a_finished_store_holds_no_weights_and_can_be_copied(store, tmp_path):
    dgsweep("run", sweep_file(tmp_path), "--out", store.location, "--in-process")
    assert not store.weights.present() | store.checkpoints.present()
    copy = LocalFiles(tmp_path / "copy")
    for folder in (".", "rows", "records"):
        for name in store.files.list(folder.strip(".")):
            path = f"{folder}/{name}".removeprefix("./")
            copy.write(path, store.files.read(path))
    assert run(tmp_path, out="copy") == results(store.location)


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path, monkeypatch):
    def full_disk(_):
        raise OSError(28, "No space left on device")

    store = Store(tmp_path)
    store.weights.write("key", b"old")
    monkeypatch.setattr("os.fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        store.weights.write("key", b"new")
    assert [path.read_bytes() for path in (tmp_path / "weights").iterdir()] == [b"old"]


def test_other_files_can_stand_in_for_the_folder(tmp_path):
    Store(tmp_path / "far", LocalFiles(tmp_path / "near")).weights.write("key", b"relayed")
    assert Store(tmp_path / "near").weights.read("key") == b"relayed"
    assert not (tmp_path / "far").exists()
