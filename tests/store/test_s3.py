import threading

import pytest
from moto.s3.exceptions import AccessForbidden
from moto.s3.models import S3Backend

from dgsweep.store.s3 import S3Files
from dgsweep.store.store import Store
from tests.helpers import a_record, dgsweep, sweep_file


def refuse(*_, **__):
    raise AccessForbidden("refused")


def test_records_are_read_side_by_side(bucket, monkeypatch):
    store, keys = Store(f"s3://{bucket}"), list("abcdefgh")
    for key in keys:
        store.write_record(key, a_record())
    all_under_way, read = threading.Barrier(len(keys), timeout=10), S3Files.read
    monkeypatch.setattr(S3Files, "read", lambda *call: (all_under_way.wait(), read(*call))[1])
    assert list(store.finished(keys)) == keys


@pytest.mark.parametrize(("call", "size"), [("put_object", 10), ("upload_part", 25_000_000)])
def test_a_refused_write_is_an_os_error_and_leaves_the_old_file(bucket, monkeypatch, call, size):
    store = Store(f"s3://{bucket}/out")
    store.weights.write("key", b"old")
    monkeypatch.setattr(S3Backend, call, refuse)
    with pytest.raises(OSError, match="refused"):
        store.weights.write("key", bytes(size))
    assert store.weights.read("key") == b"old"


def test_a_refused_read_is_not_taken_for_a_missing_record(bucket, monkeypatch):
    store = Store(f"s3://{bucket}/out")
    store.write_record("key", a_record())
    monkeypatch.setattr(S3Backend, "get_object", refuse)
    with pytest.raises(OSError, match=r"key\.parquet|refused"):
        store.finished(["key"])


def test_a_missing_bucket_is_named(aws, tmp_path):
    arguments = ("run", sweep_file(tmp_path), "--out", "s3://absent/out", "--in-process")
    assert "cannot write to s3://absent/out" in dgsweep(*arguments, status=2).stderr


@pytest.mark.parametrize(
    ("location", "message"),
    [
        ("s3://", "not the name of a bucket"),
        ("s3://Capitals/out", "not the name of a bucket"),
        ("s3://bucket/../out", "expected s3://BUCKET/FOLDER"),
        ("s3://bucket/out?regoin=x", "expected s3://BUCKET/FOLDER"),
        ("s3://id:hunter2/x@bucket/out", "must not hold keys"),
        ("gs://bucket/out", "a local folder or s3://"),
    ],
)
def test_a_bad_location_is_explained(aws, location, message):
    said = dgsweep("status", location, status=2).stderr
    assert message in said
    assert "hunter2" not in said
