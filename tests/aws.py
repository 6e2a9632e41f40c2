"""AWS on loopback: moto's server, and an environment that points every client at it.

Import the fixtures that a test needs together with those they use: `moto_server`, `aws`, `bucket`.
"""

import logging
import os
import secrets
import urllib.request

import boto3
import pytest
from moto.server import ThreadedMotoServer

REGION = "us-west-2"


def aws_environment(endpoint):
    return {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ACCESS_KEY_ID": "testing",
        "AWS_SECRET_ACCESS_KEY": "testing",
        "AWS_DEFAULT_REGION": REGION,
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "NO_PROXY": "127.0.0.1",
        "no_proxy": "127.0.0.1",
    }


@pytest.fixture(scope="session")
def moto_server():
    """The server's URL. It runs in this process, so a test can patch its backends."""
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer("127.0.0.1", port=0, verbose=False)
    server.start()
    yield "http://{}:{}".format(*server.get_host_and_port())
    server.stop()


@pytest.fixture
def aws(moto_server, monkeypatch):
    """A boto3 session on an empty account. Child processes reach the same one."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in aws_environment(moto_server).items():
        monkeypatch.setenv(name, value)
    yield boto3.Session(region_name=REGION)
    urllib.request.urlopen(f"{moto_server}/moto-api/reset", data=b"").close()


@pytest.fixture
def bucket(aws):
    """The name of a new bucket."""
    name = f"results-{secrets.token_hex(4)}"
    aws.client("s3").create_bucket(
        Bucket=name, CreateBucketConfiguration={"LocationConstraint": REGION}
    )
    return name
