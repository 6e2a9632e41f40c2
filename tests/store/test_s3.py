import json
import pickle
import re
import subprocess
import sys
import threading
from datetime import UTC, datetime, timedelta

import pytest
from moto.s3.exceptions import AccessForbidden
from moto.s3.models import S3Backend
from moto.s3.responses import S3Response
from moto.sts.models import sts_backends

from dgsweep.store.s3 import S3Files
from dgsweep.store.store import Store
from tests.helpers import a_record, dgsweep, sweep_file


def refuse(*_, **__):
    raise AccessForbidden("refused")


def test_records_are_read_side_by_side(bucket, monkeypatch):
    store, keys = Store(f"s3://{bucket}"), list("abcdefgh")
    for key in keys:
        store.write_record(key, a_record())
    all_under_way, read = threading.Barrier(len(keys)), S3Files.read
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


@pytest.fixture
def signatures(bucket, monkeypatch):
    """The key id and the region that each request to S3 is signed with."""
    seen, set_up = [], S3Response.setup_class

    def noting(response, request, *rest):
        signed = re.search(r"Credential=(\w+)/\d+/([\w-]+)/", str(request.headers))
        seen.append(signed and signed.groups())
        return set_up(response, request, *rest)

    monkeypatch.setattr(S3Response, "setup_class", noting)
    return seen


@pytest.fixture
def profile(aws, moto_server, tmp_path, monkeypatch):
    """Leaves AWS's settings to a profile with these lines."""

    def use(*lines):
        shared = f"endpoint_url = {moto_server}\nregion = eu-west-3\n"
        base = "aws_access_key_id = BASE\naws_secret_access_key = base\n"
        config = f"[profile base]\n{shared}{base}[profile work]\n{shared}" + "\n".join(lines)
        (tmp_path / "config").write_text(config)
        monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
        monkeypatch.setenv("AWS_PROFILE", "work")
        for name in ("ACCESS_KEY_ID", "SECRET_ACCESS_KEY", "DEFAULT_REGION", "ENDPOINT_URL"):
            monkeypatch.delenv(f"AWS_{name}")

    return use


def test_requests_are_signed_as_the_profiles_role(bucket, profile, signatures):
    profile("role_arn = arn:aws:iam::123456789012:role/sweeper", "source_profile = base")
    store = Store(f"s3://{bucket}/out")
    store.weights.write("key", b"weights")
    assert (store.weights.present(), store.weights.read("key")) == ({"key"}, b"weights")
    [role] = sts_backends["123456789012"]["aws"].assumed_roles
    assert set(signatures) == {(role.access_key_id, "eu-west-3")}


def test_credentials_are_renewed_during_a_run(bucket, profile, signatures, tmp_path):
    def issue(key_id):
        expiry = (datetime.now(UTC) + timedelta(minutes=5)).isoformat()
        keys = {"AccessKeyId": key_id, "SecretAccessKey": "secret", "Expiration": expiry}
        (tmp_path / "keys").write_text(json.dumps({"Version": 1} | keys))

    profile(f"credential_process = cat {tmp_path / 'keys'}")
    issue("FIRST")
    store = Store(f"s3://{bucket}/out")
    issue("SECOND")
    store.weights.write("key", b"weights")
    assert (signatures[0][0], signatures[-1][0]) == ("FIRST", "SECOND")


def test_a_worker_uses_the_drivers_endpoint_and_its_own_keys(bucket, signatures, monkeypatch):
    sent = pickle.dumps(Store(f"s3://{bucket}/out"))
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:0")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "WORKER")
    pickle.loads(sent).weights.write("key", b"weights")
    assert signatures[-1][0] == "WORKER" and b"testing" not in sent


@pytest.mark.parametrize(("name", "message"), [("work", "locate credentials"), ("typo", "typo")])
def test_missing_credentials_are_explained(bucket, profile, signatures, monkeypatch, name, message):
    profile()
    monkeypatch.setenv("AWS_PROFILE", name)
    assert message in dgsweep("status", f"s3://{bucket}/out", status=1).stderr
    assert not signatures


def test_a_local_store_does_not_import_boto3():
    code = "import sys, dgsweep.cli, dgsweep.store.store as s; s.Store('a'); print(*sys.modules)"
    assert "botocore" not in subprocess.check_output([sys.executable, "-c", code], text=True)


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
