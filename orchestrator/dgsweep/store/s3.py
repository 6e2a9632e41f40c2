"""A store's files in an S3 bucket."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple, Self
from urllib.parse import parse_qsl

from dgsweep.errors import InputError
from dgsweep.store import s3_client
from dgsweep.store.backend import Files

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
    """Holds no connection and no keys: each process that it is sent to signs in for itself."""

    concurrency = s3_client.CONNECTIONS

    def __init__(self, location: S3Location) -> None:
        self._bucket, self._prefix = location.bucket, location.prefix
        # Settled here, so that workers with other settings still reach the same bucket.
        with s3_client.os_errors(str(location)):
            self._service = s3_client.configured_service(location.region)

    def read(self, path: str) -> bytes | None:
        with self._s3(path) as s3, suppress(s3.exceptions.NoSuchKey, s3.exceptions.NoSuchBucket):
            return s3.get_object(Bucket=self._bucket, Key=self._key(path))["Body"].read()
        return None

    def write(self, path: str, data: bytes | memoryview) -> None:
        with self._s3(path) as s3:
            s3_client.upload(s3, self._bucket, self._key(path), data)

    def list(self, folder: str) -> set[str]:
        start = self._key(f"{folder}/".lstrip("/"))
        with self._s3(folder) as s3, suppress(s3.exceptions.NoSuchBucket):
            pages = s3.get_paginator("list_objects_v2").paginate(
                Bucket=self._bucket, Prefix=start, Delimiter="/"
            )
            keys = (entry["Key"] for page in pages for entry in page.get("Contents", ()))
            # Consoles mark a folder with an empty object of its name.
            return {key.removeprefix(start) for key in keys if key != start}
        return set()

    def delete(self, path: str) -> None:
        with self._s3(path) as s3, suppress(s3.exceptions.NoSuchBucket):
            s3.delete_object(Bucket=self._bucket, Key=self._key(path))

    def _key(self, path: str) -> str:
        return f"{self._prefix}/{path}".lstrip("/")

    @contextmanager
    def _s3(self, path: str) -> Iterator[Any]:
        with s3_client.os_errors(f"s3://{self._bucket}/{self._key(path)}"):
            yield s3_client.client(self._service)
