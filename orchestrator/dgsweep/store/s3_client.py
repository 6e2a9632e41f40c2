"""boto3's S3 client, which finds and renews credentials as AWS's own tools do.

boto3 is slow to import, so nothing imports it until a store is on S3.
"""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple

import pyarrow as pa

CONNECTIONS = 32
_ATTEMPTS = 5
_PART_BYTES = 16 * 2**20
# Threads may share a client, but not the session that makes one.
_MAKING = threading.Lock()

_Environment = frozenset[tuple[str, str]]


class Service(NamedTuple):
    """A region and an endpoint. Where either is None, boto3 chooses it."""

    region: str | None
    endpoint: str | None


def configured_service(region: str | None) -> Service:
    """Returns the region and endpoint of this process's AWS settings.

    AWS's own endpoint is left as None, so that S3 can redirect to the bucket's region.
    """
    configured = client(Service(region, None)).meta
    usual = client(Service(region, None), ignore_configured_endpoint_urls=True).meta
    is_usual = configured.endpoint_url == usual.endpoint_url
    return Service(configured.region_name, None if is_usual else configured.endpoint_url)


def client(service: Service, **options: Any) -> Any:
    # A program may change its profile between two stores.
    environment = frozenset((k, os.environ[k]) for k in os.environ if k.startswith("AWS_"))
    with _MAKING:
        return _client(environment, service, **options)


def upload(s3: Any, bucket: str, key: str, data: bytes | memoryview) -> None:
    from boto3.s3.transfer import TransferConfig

    transfer = TransferConfig(
        multipart_threshold=_PART_BYTES,
        multipart_chunksize=_PART_BYTES,
        use_threads=len(data) > _PART_BYTES,
        # On some instance types boto3 would hand over to a client with settings of its own.
        preferred_transfer_client="classic",
    )
    s3.upload_fileobj(pa.BufferReader(data), bucket, key, Config=transfer)


@contextmanager
def os_errors(place: str) -> Iterator[None]:
    from botocore.exceptions import BotoCoreError, ClientError

    try:
        yield
    # botocore raises a RuntimeError when renewed credentials have already expired.
    except (BotoCoreError, ClientError, RuntimeError) as error:
        raise OSError(f"{place}: {error}") from error


@cache
def _client(environment: _Environment, service: Service, **options: Any) -> Any:
    from botocore.config import Config

    config = Config(
        retries={"mode": "standard", "total_max_attempts": _ATTEMPTS},
        connect_timeout=10,
        max_pool_connections=CONNECTIONS,
        **options,
    )
    return _session(environment).client(
        "s3", service.region, endpoint_url=service.endpoint, config=config
    )


@cache
def _session(_: _Environment) -> Any:
    import boto3

    return boto3.Session()
