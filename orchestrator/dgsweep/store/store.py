"""A store on a local folder. Every file in it is written whole or not at all."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from dgsweep.errors import InputError
from dgsweep.files import write_whole
from dgsweep.store.manifest import Manifest
from dgsweep.store.record import Record

FORMAT_VERSION = 1
_MARKER = "dgsweep-store.json"
_PLAN = "plan.parquet"


class Shelf:
    """Files of one kind, by stage key."""

    def __init__(self, folder: Path, suffix: str) -> None:
        self._folder, self._suffix = folder, suffix

    def present(self) -> set[str]:
        return {path.stem for path in self._folder.glob(f"[!.]*{self._suffix}")}

    def read(self, key: str) -> bytes | None:
        try:
            return self._path(key).read_bytes()
        except FileNotFoundError:
            return None

    def write(self, key: str, data: bytes | memoryview) -> None:
        write_whole(self._path(key), data)

    def discard(self, keys: Iterable[str]) -> None:
        for key in keys:
            self._path(key).unlink(missing_ok=True)

    def _path(self, key: str) -> Path:
        return self._folder / f"{key}{self._suffix}"


class Store:
    def __init__(self, location: str | Path) -> None:
        """Names a store, which need not exist yet."""
        if "://" in str(location):
            raise InputError(f"{location}: only a local folder can hold a store")
        self.folder = Path(location).expanduser().absolute()
        if self.folder.exists() and not self.folder.is_dir():
            raise InputError(f"{location} is a file; a store is a folder")
        self._records = Shelf(self.folder / "records", ".parquet")
        self._rows = Shelf(self.folder / "rows", ".parquet")
        self._failures = Shelf(self.folder / "failures", ".json")
        self.weights = Shelf(self.folder / "weights", ".safetensors")
        self.features = Shelf(self.folder / "features", ".safetensors")
        self.checkpoints = Shelf(self.folder / "checkpoints", ".safetensors")
        if self.exists():
            self._check_version()

    def exists(self) -> bool:
        return (self.folder / _MARKER).exists()

    def write_manifest(self, manifest: Manifest, rows: pa.Table) -> None:
        try:
            write_whole(self.folder / _MARKER, json.dumps({"format": FORMAT_VERSION}).encode())
            self._rows.write(manifest.fingerprint, _parquet(rows))
            write_whole(self.folder / _PLAN, _parquet(manifest.to_table()))
        except OSError as error:
            raise InputError(f"cannot write to {self.folder}: {error.strerror}") from error

    def read_manifest(self) -> tuple[Manifest, pa.Table]:
        """The plan last run here, and its data's rows: domain, label, split and text_id."""
        if not self.exists():
            raise InputError(f"{self.folder} is not a dgsweep store; `dgsweep run` makes one")
        plan = self.folder / _PLAN
        table = _table(plan.read_bytes() if plan.exists() else None)
        if table is not None:
            manifest = Manifest.from_table(table)
            if (rows := _table(self._rows.read(manifest.fingerprint))) is not None:
                return manifest, rows
        raise InputError(f"the plan in {self.folder} is damaged; run the sweep again to restore it")

    def write_record(self, key: str, record: Record) -> None:
        self._records.write(key, _parquet(record.to_table(), use_dictionary=False))
        self._failures.discard([key])

    def read_record(self, key: str) -> Record | None:
        """A damaged record counts as absent, so that its stage is trained again."""
        table = _table(self._records.read(key))
        return None if table is None else Record.from_table(table)

    def finished(self, keys: Iterable[str]) -> dict[str, dict[str, Any]]:
        """The `about` of each of these stages that has a sound record."""
        present = self._records.present()
        tables = ((key, _table(self._records.read(key))) for key in keys if key in present)
        return {
            key: json.loads(table.schema.metadata[b"dgsweep"])
            for key, table in tables
            if table is not None
        }

    def write_failure(self, key: str, cause: str, details: str = "") -> None:
        self._failures.write(key, json.dumps({"cause": cause, "details": details}).encode())

    def failures(self) -> dict[str, str]:
        """The cause of each stage's last failure."""
        files = {key: self._failures.read(key) for key in self._failures.present()}
        return {key: json.loads(data)["cause"] for key, data in files.items() if data}

    def forget_failures(self, keys: Iterable[str]) -> None:
        self._failures.discard(self._failures.present().intersection(keys))

    def _check_version(self) -> None:
        try:
            version = json.loads((self.folder / _MARKER).read_bytes())["format"]
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(f"{self.folder / _MARKER} is damaged") from error
        if version != FORMAT_VERSION:
            raise InputError(
                f"{self.folder} has store format {version}, and this dgsweep reads format"
                f" {FORMAT_VERSION}; upgrade dgsweep"
            )


def _parquet(table: pa.Table, **options: Any) -> memoryview:
    sink = pa.BufferOutputStream()
    pq.write_table(table, sink, compression="zstd", write_page_checksum=True, **options)
    return memoryview(sink.getvalue())


def _table(data: bytes | None) -> pa.Table | None:
    if data is None:
        return None
    try:
        file = pq.ParquetFile(pa.BufferReader(data), page_checksum_verification=True)
        return file.read(use_threads=False)
    except (OSError, pa.ArrowException):
        return None
