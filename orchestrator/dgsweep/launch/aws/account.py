"""One region of the caller's AWS account."""

import contextlib
from collections.abc import Iterator
from functools import cache, cached_property
from typing import Any

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError, ConnectionError, HTTPClientError

from dgsweep.errors import DgsweepError, InputError


class Account:
    def __init__(self, region: str) -> None:
        self.region = region
        self.client = cache(self._client)

    @property
    def id(self) -> str:
        return self._caller["Account"]

    @property
    def partition(self) -> str:
        return self._caller["Arn"].split(":")[1]

    @cached_property
    def _session(self) -> boto3.Session:
        return boto3.Session()

    @cached_property
    def _caller(self) -> dict[str, str]:
        try:
            return self.client("sts").get_caller_identity()
        except (BotoCoreError, ClientError) as error:
            raise InputError(
                f"cannot sign in to AWS: {error}. `aws configure` or AWS_PROFILE gives credentials;"
                " --dry-run needs none."
            ) from error

    def _client(self, service: str, region: str | None = None, attempts: int = 6) -> Any:
        retries = {"mode": "standard", "total_max_attempts": attempts}
        config = Config(retries=retries, connect_timeout=10)
        return self._session.client(service, region or self.region, config=config)


def error_code(error: ClientError) -> str:
    return error.response.get("Error", {}).get("Code", "")


@contextlib.contextmanager
def tolerating(*codes: str) -> Iterator[None]:
    try:
        yield
    except ClientError as error:
        if error_code(error) not in codes:
            raise


@contextlib.contextmanager
def aws_errors() -> Iterator[None]:
    """Turns boto3's errors into those that the command prints without a traceback."""
    try:
        yield
    except (ConnectionError, HTTPClientError) as error:
        raise OSError(f"cannot reach AWS: {error}") from error
    except (BotoCoreError, ClientError) as error:
        raise DgsweepError(f"AWS: {error}") from error
