"""A store's files in an S3 bucket."""

import os
import re
from contextlib import suppress
from functools import cache
from typing import NamedTuple, Self
from urllib.parse import parse_qsl

from pyarrow import fs

from dgsweep.errors import InputError
from dgsweep.store.backend import Files

_ATTEMPTS = 5
_FORM = "s3://BUCKET/FOLDER, optionally with ?region=REGION"


class S3Location(NamedTuple):
    bucket: str
    prefix: str
    region: str | None = None

    @classmethod
    def parse(cls, text: str) -> Self:
        place, _, query = text.partition("://")[2].partition("?")
        bucket, *parts = place.split("/")
        # Not echoed, because the location is printed and stored.
        if "@" in place.partition("/")[0] or re.match(r"[^/]*:.*@", place):
            raise InputError("an s3:// location must not hold keys; AWS's usual settings give them")
        options = dict(parse_qsl(query, keep_blank_values=True))
        region = options.pop("region", None)
        if not re.fullmatch(r"[a-z0-9][a-z0-9.-]{1,61}[a-z0-9]", bucket):
            raise InputError(f"{text}: {bucket!r} is not the name of a bucket; expected {_FORM}")
        if options or {".", ".."} & set(parts) or not re.fullmatch(r"[\w-]*", region or ""):
            raise InputError(f"{text}: expected {_FORM}")
        return cls(bucket, "/".join(filter(None, parts)), region or None)

    def __str__(self) -> str:
        query = f"?region={self.region}" if self.region else ""
        return f"s3://{self.bucket}/{self.prefix}".rstrip("/") + query


class S3Files(Files):
    """Holds no connection and no keys: each process that it is sent to uses its own."""

    concurrency = 32

    def __init__(self, location: S3Location) -> None:
        self._root = f"{location.bucket}/{location.prefix}".rstrip("/")
        self._endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
        self._region = location.region or self._find_region(location.bucket)

    def read(self, path: str) -> bytes | None:
        try:
            with self._s3.open_input_file(f"{self._root}/{path}") as file:
                return file.read()
        except FileNotFoundError:
            return None

    def write(self, path: str, data: bytes | memoryview) -> None:
        with self._s3.open_output_stream(f"{self._root}/{path}", compression=None) as file:
            file.write(data)

    def list(self, folder: str) -> set[str]:
        selector = fs.FileSelector(f"{self._root}/{folder}".rstrip("/"), allow_not_found=True)
        found = self._s3.get_file_info(selector)
        return {entry.base_name for entry in found if entry.is_file}

    def delete(self, path: str) -> None:
        with suppress(FileNotFoundError):
            self._s3.delete_file(f"{self._root}/{path}")

    @property
    def _s3(self) -> fs.S3FileSystem:
        return _connection(self._region, self._endpoint)

    def _find_region(self, bucket: str) -> str:
        if not self._endpoint:
            return fs.resolve_s3_region(bucket)
        return os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION") or "us-east-1"


@cache
def _connection(region: str, endpoint: str | None) -> fs.S3FileSystem:
    return fs.S3FileSystem(
        region=region,
        endpoint_override=endpoint,
        # A small file then takes one request instead of a multipart upload's three.
        allow_delayed_open=True,
        retry_strategy=fs.AwsStandardS3RetryStrategy(_ATTEMPTS),
        connect_timeout=10,
        request_timeout=60,
    )
