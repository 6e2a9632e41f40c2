"""Opens files, compressed or not, as bytes or as text."""

import bz2
import gzip
import io
import itertools
import lzma
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

import pyarrow as pa

from dgsweep.datasets.limits import MAX_BYTES, MAX_LINE_LENGTH

# What reading a cut-off or mislabelled file raises.
DAMAGE = (EOFError, OSError, ValueError, lzma.LZMAError, zipfile.BadZipFile, zlib.error)
_BLOCK_BYTES = 4096
_BLOCKS_SAMPLED = 256


def _only_member(path: Path) -> IO[bytes]:
    with zipfile.ZipFile(path) as archive:
        return archive.open(_member_name(archive))


def _member_name(archive: zipfile.ZipFile) -> str:
    names = [n for n in archive.namelist() if not n.endswith("/") and "__MACOSX" not in n]
    if len(names) != 1:
        raise ValueError(f"it holds {len(names)} files ({', '.join(names[:9])}); unzip it")
    return names[0]


_DECOMPRESSORS: dict[str, Callable[[Path], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": lambda path: pa.input_stream(path, "zstd"),
    ".zip": _only_member,
}


def is_compressed(path: Path) -> bool:
    return path.suffix.lower() in _DECOMPRESSORS


def inner_name(path: Path) -> Path:
    """The name that the file has once it is unpacked."""
    if path.suffix.lower() == ".zip":
        with zipfile.ZipFile(path) as archive:
            return Path(_member_name(archive))
    return Path(path.stem if is_compressed(path) else path.name)


def opened(path: Path) -> IO[bytes]:
    if not is_compressed(path):
        return path.open("rb")
    return io.BufferedReader(_DECOMPRESSORS[path.suffix.lower()](path), 2**20)


def encoding_of(file: IO[bytes]) -> str:
    import chardet

    # ASCII says nothing of an encoding, and the first accent may come after a million rows.
    blocks = iter(lambda: file.read(_BLOCK_BYTES), b"")
    telling = (block for at, block in enumerate(blocks) if not (at and block.isascii()))
    sample = b"".join(itertools.islice(telling, _BLOCKS_SAMPLED))
    found = chardet.detect(sample, max_bytes=len(sample) or 1)["encoding"]
    if found is None:
        raise ValueError("it is not text")
    return found


def unpacked_size(path: Path) -> int:
    """Returns the size in bytes once unpacked, and refuses a file that is over the limit."""
    if not is_compressed(path):
        return path.stat().st_size
    size = 0
    with opened(path) as file:
        while block := file.read(2**20):
            if (size := size + len(block)) > MAX_BYTES:
                raise ValueError(f"it unpacks to over {MAX_BYTES / 1e9:g} GB, the limit")
    return size


def opened_text(path: Path, encoding: str) -> IO[str]:
    return io.TextIOWrapper(opened(path), encoding, newline="")


def lines_of(path: Path, encoding: str) -> Iterator[str]:
    """Yields the lines with their ends. Only CR and LF end a line, and no other separator does."""
    with opened_text(path, encoding) as text:
        for number, line in enumerate(iter(lambda: text.readline(MAX_LINE_LENGTH + 1), ""), 1):
            if len(line) > MAX_LINE_LENGTH:
                raise ValueError(
                    f"line {number} has over {MAX_LINE_LENGTH:,} characters, the limit"
                )
            yield line.removeprefix("\ufeff") if number == 1 else line
