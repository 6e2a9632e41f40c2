"""A store, in a local folder or on S3. Every file in it is written whole or not at all."""

import json
import os
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, TypeVar

import pyarrow as pa

from dgsweep.errors import InputError
from dgsweep.files import remove_abandoned
from dgsweep.hashing import digest
from dgsweep.outputs import STORE_MARKER
from dgsweep.store.backend import Files
from dgsweep.store.local import LocalFiles
from dgsweep.store.manifest import KeptSweep, Manifest
from dgsweep.store.parquet import from_parquet, to_parquet
from dgsweep.store.record import Record
from dgsweep.store.retries import RetryingFiles
from dgsweep.store.s3 import S3Files, S3Location

FORMAT_VERSION = 1
_PLAN = "plan.parquet"
# Present while the last sweep run was one of parts, whose plans are in plans/.
_PARTS = "parts.json"

Read = TypeVar("Read")


class KeyedFiles:
    """Files of one kind, by stage key."""

    def __init__(self, files: Files, folder: str, suffix: str) -> None:
        self._files, self._folder, self._suffix = files, folder, suffix

    def present(self) -> set[str]:
        names = self._files.list(self._folder)
        return {name.removesuffix(self._suffix) for name in names if name.endswith(self._suffix)}

    def read(self, key: str) -> bytes | None:
        return self._files.read(self._path(key))

    def read_each(
        self, keys: Iterable[str], parse: Callable[[bytes], Read | None]
    ) -> dict[str, Read]:
        """Reads and parses files by key, leaving out those that are absent, empty or parsed as
        None.
        """

        def parsed(key: str) -> tuple[str, Read | None]:
            return key, parse(data) if (data := self.read(key)) else None

        return {key: value for key, value in self._each(parsed, keys) if value is not None}

    def write(self, key: str, data: bytes | memoryview) -> None:
        self._files.write(self._path(key), data)

    def write_parts(self, key: str, parts: Sequence[memoryview]) -> None:
        self._files.write_parts(self._path(key), parts)

    def discard(self, keys: Iterable[str]) -> None:
        self._each(self._files.delete, map(self._path, keys))

    def _each(self, call: Callable[[str], Read], items: Iterable[str]) -> list[Read]:
        if self._files.concurrency == 1:
            return list(map(call, items))
        with ThreadPoolExecutor(self._files.concurrency) as pool:
            return list(pool.map(call, items))

    def _path(self, key: str) -> str:
        return f"{self._folder}/{key}{self._suffix}"


class Store:
    def __init__(self, location: str | Path, files: Files | None = None, plan: str = _PLAN) -> None:
        """Names a store, which need not exist yet. `files` is another way to reach it."""
        self._plan = plan
        self.folder: Path | None = None
        if str(location).lower().startswith("s3://"):
            place = S3Location.parse(str(location))
            self.location, self.files = str(place), files or S3Files(place)
        elif "://" in str(location):
            raise InputError(f"{location}: a store is a local folder or s3://BUCKET/FOLDER")
        else:
            self.folder = Path(os.path.expanduser(location)).absolute()
            if files is None and self.folder.exists() and not self.folder.is_dir():
                raise InputError(f"{location} is a file; a store is a folder")
            self.location, self.files = str(self.folder), files or LocalFiles(self.folder)
        self._records = KeyedFiles(self.files, "records", ".parquet")
        self._rows = KeyedFiles(self.files, "rows", ".parquet")
        # The latest plan of every sweep that has been run here, by its id.
        self._sweeps = KeyedFiles(self.files, "sweeps", ".parquet")
        self._failures = KeyedFiles(self.files, "failures", ".json")
        self.weights = KeyedFiles(self.files, "weights", ".safetensors")
        self.features = KeyedFiles(self.files, "features", ".safetensors")
        self.checkpoints = KeyedFiles(self.files, "checkpoints", ".safetensors")
        self.answers = KeyedFiles(self.files, "answers", ".json")
        # What has been sent to each W&B destination.
        self.published = KeyedFiles(self.files, "published", ".json")
        if (marker := self.files.read(STORE_MARKER)) is not None:
            self._check_version(marker)

    def retrying(self) -> "Store":
        """The same store, waiting out passing errors."""
        return Store(self.location, RetryingFiles(self.files), self._plan)

    def part(self, name: str) -> "Store":
        """The same store, with a plan of its own."""
        return Store(self.location, self.files, f"plans/{digest(name)}.parquet")

    def write_parts(self, name: str, parts: list[str]) -> None:
        self.files.write(_PARTS, json.dumps({"name": name, "parts": parts}).encode())

    def parts(self) -> tuple[str | None, list["Store"]]:
        """The name and the parts of the sweep last run, or for a plain one, this store."""
        if (data := self.files.read(_PARTS)) is None:
            return None, [self]
        try:
            metadata = json.loads(data)
            return metadata["name"], list(map(self.part, metadata["parts"]))
        except (ValueError, KeyError, TypeError) as error:
            raise self._damaged_plan() from error

    def exists(self) -> bool:
        return self.files.read(STORE_MARKER) is not None

    def kept(self, id: str) -> "Store":
        """The same store, with the plan of one of its `sweeps`."""
        return Store(self.location, self.files, f"sweeps/{id}.parquet")

    def sweeps(self) -> list[KeptSweep]:
        """Every sweep that has been run here, the latest first."""
        found = self._sweeps.read_each(self._sweeps.present(), _kept_sweep).values()
        return sorted(found, key=lambda sweep: sweep.last_run, reverse=True)

    def shown_plans(self) -> list[Manifest]:
        """The sound plans among those that reports show."""
        try:
            plans = (_plan(self.files.read(part._plan)) for part in self.parts()[1])
            return [plan for plan in plans if plan]
        except InputError:
            return []

    def keep_plan(self, manifest: Manifest) -> None:
        """Makes sure that a sweep's plan outlasts the next sweep's."""
        if manifest.id not in self._sweeps.present():
            self._sweeps.write(manifest.id, to_parquet(manifest.to_table()))

    def check_writable(self) -> None:
        """Refuses to start a store among files that it would replace."""
        if self.exists() or self.shown_plans():
            return
        for name in (_PLAN, _PARTS):
            if self.files.read(name) is not None:
                raise InputError(
                    f"{self.location} is not a store, and one would replace its {name}; choose"
                    " another --out"
                )

    def remove_abandoned(self) -> None:
        """Removes the partial files of workers that were ended while they wrote."""
        if self.folder and self.folder.is_dir():
            for folder in (self.folder, *filter(Path.is_dir, self.folder.iterdir())):
                remove_abandoned(folder)

    def write_manifest(self, manifest: Manifest, rows: pa.Table) -> None:
        table, now = manifest.to_table(), datetime.now(UTC).isoformat()
        plan = to_parquet(table.replace_schema_metadata(table.schema.metadata | {b"time": now}))
        try:
            self.files.write(STORE_MARKER, json.dumps({"format": FORMAT_VERSION}).encode())
            self._rows.write(manifest.fingerprint, to_parquet(rows))
            self._sweeps.write(manifest.id, plan)
            self.files.write(self._plan, plan)
            if self._plan == _PLAN:
                self.files.delete(_PARTS)
        except OSError as error:
            reason = error.strerror or error
            raise InputError(f"cannot write to {self.location}: {reason}") from error

    def read_manifest(self) -> tuple[Manifest, pa.Table]:
        """The plan last run here, and its data's rows: domain, label, split and text_id."""
        if not self.exists():
            raise InputError(f"{self.location} is not a dgsweep store; `dgsweep run` makes one")
        manifest = _plan(self.files.read(self._plan))
        if manifest and (rows := from_parquet(self._rows.read(manifest.fingerprint))) is not None:
            return manifest, rows
        raise self._damaged_plan()

    def _damaged_plan(self) -> InputError:
        return InputError(
            f"the plan in {self.location} is damaged; run the sweep again to restore it"
        )

    def write_record(self, key: str, record: Record) -> None:
        table = record.to_table()
        encodings = dict.fromkeys(table.column_names, "BYTE_STREAM_SPLIT")
        encodings["row"] = "DELTA_BINARY_PACKED"
        self._records.write(key, to_parquet(table, use_dictionary=False, column_encoding=encodings))
        self._failures.discard([key])

    def read_record(self, key: str) -> Record | None:
        """Returns a stage's record, or None if it is absent or damaged."""
        return _record(self._records.read(key))

    def read_records(self, keys: Iterable[str]) -> dict[str, Record]:
        return self._records.read_each(keys, _record)

    def finished(self, keys: Iterable[str]) -> dict[str, dict[str, Any]]:
        """The `metadata` of each of these stages that has a sound record."""
        present = self._records.present()
        return self._records.read_each((key for key in keys if key in present), _metadata)

    def write_failure(self, key: str, cause: str, details: str = "") -> None:
        self._failures.write(key, json.dumps({"cause": cause, "details": details}).encode())

    def failures(self) -> dict[str, str]:
        """The cause of each stage's last failure."""
        return self._failures.read_each(self._failures.present(), _cause)

    def forget_failures(self, keys: Iterable[str]) -> None:
        self._failures.discard(self._failures.present().intersection(keys))

    def _check_version(self, marker: bytes) -> None:
        try:
            version = json.loads(marker)["format"]
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(
                f"{STORE_MARKER} in {self.location} is damaged; delete it, and run the sweep again"
            ) from error
        if version != FORMAT_VERSION:
            raise InputError(
                f"{self.location} has store format {version}, and this dgsweep reads format"
                f" {FORMAT_VERSION}; upgrade dgsweep"
            )


def _parsed(data: bytes | None, parse: Callable[[pa.Table], Read]) -> Read | None:
    table = from_parquet(data)
    try:
        return None if table is None else parse(table)
    except (ValueError, KeyError, TypeError):
        # The metadata is damaged, or the file is not dgsweep's.
        return None


def _record(data: bytes | None) -> Record | None:
    return _parsed(data, Record.from_table)


def _metadata(data: bytes) -> dict[str, Any] | None:
    return _parsed(data, lambda table: json.loads(table.schema.metadata[b"dgsweep"]))


def _plan(data: bytes | None) -> Manifest | None:
    return _parsed(data, Manifest.from_table)


def _kept_sweep(data: bytes) -> KeptSweep | None:
    return _parsed(data, KeptSweep.from_table)


def _cause(data: bytes) -> str | None:
    try:
        return json.loads(data)["cause"]
    except ValueError:
        return None
