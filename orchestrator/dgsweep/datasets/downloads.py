"""Files fetched once into the cache, from their URL or from DGSWEEP_DATA_MIRROR."""

import logging
import lzma
import os
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

from dgsweep.datasets.cache import cache_folder
from dgsweep.errors import InputError
from dgsweep.hashing import file_sha256


@dataclass(frozen=True)
class Download:
    name: str
    url: str
    bytes: int
    sha256: str | None = None
    # How to do without this file, if there is a way.
    alternative: str = ""

    @property
    def path(self) -> Path:
        return cache_folder() / "downloads" / self.name

    @property
    def needs_network(self) -> bool:
        return not self.path.exists() and self._mirrored() is None

    def fetch(self) -> Path:
        if self.path.exists() and (not self.sha256 or file_sha256(self.path) == self.sha256):
            return self.path
        import pooch

        pooch.get_logger().setLevel(logging.ERROR)
        mirrored = self._mirrored()
        if mirrored:
            downloader = lambda _url, target, _pooch: _unpack(mirrored, Path(target))  # noqa: E731
        else:
            print(f"Downloading {self.url} ({self.bytes / 1e6:,.1f} MB)", file=sys.stderr)
            downloader = pooch.HTTPDownloader(timeout=30, chunk_size=2**20)
        try:
            pooch.retrieve(
                self.url, self.sha256, self.path.name, self.path.parent, None, downloader
            )
        except (ValueError, EOFError, lzma.LZMAError) as error:
            raise InputError(
                f"{mirrored or self.url} is not the expected {self.name}: it is damaged or has"
                f" changed, and its SHA-256 is not {self.sha256}."
            ) from error
        except OSError as error:
            raise InputError(self._unavailable(error)) from error
        return self.path

    def _mirrored(self) -> Path | None:
        mirror = os.environ.get("DGSWEEP_DATA_MIRROR")
        names = (self.name, f"{self.name}.xz") if mirror else ()
        return next((path for name in names if (path := Path(mirror or "", name)).is_file()), None)

    def _unavailable(self, error: OSError) -> str:
        mirror = os.environ.get("DGSWEEP_DATA_MIRROR")
        # The errors of requests are long, and say little more than their class does.
        response = getattr(error, "response", None)
        cause = error.strerror or type(error).__name__
        if response is not None:
            cause = f"HTTP {response.status_code}"
        looked = f" It is not in DGSWEEP_DATA_MIRROR ({mirror})." if mirror else ""
        return (
            f"{self.name} is needed, and could not be fetched from {self.url} ({cause}).{looked}\n"
            f"Save it as {self.path}, or set DGSWEEP_DATA_MIRROR to a folder that holds"
            f" {self.name} or {self.name}.xz. {self.alternative}"
        ).strip()


def _unpack(source: Path, target: Path) -> None:
    opener = lzma.open if source.suffix == ".xz" else open
    with opener(source, "rb") as packed, target.open("wb") as unpacked:
        shutil.copyfileobj(packed, unpacked)
