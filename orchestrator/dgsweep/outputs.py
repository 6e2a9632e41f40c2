"""The rule for files in users' folders: dgsweep replaces only what it wrote and nobody changed.

Each output has a receipt, which is an empty file in a hidden folder beside it. The receipt's name
is made from the output's name and content, so several commands can write to one folder at once.
"""

import os
import re
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from dgsweep.errors import InputError
from dgsweep.files import remove_abandoned, writing_whole
from dgsweep.hashing import digest, file_digest

RECEIPTS = ".dgsweep-receipts"
STORE_MARKER, MODEL_MARKER = "dgsweep-store.json", "dgsweep.json"
# A store's files are named after digests, so a domain may have a folder called `features` there.
_IN_A_STORE = re.compile(
    rf"{STORE_MARKER}|parts\.json|plan\.parquet|wandb/.*|(answers|checkpoints|failures|features"
    r"|plans|published|records|rows|sweeps|weights)/[0-9a-f]{8,}\b.*"
)


def is_output(path: Path) -> bool:
    """Whether dgsweep wrote this very content under this name."""
    if path.is_symlink() or not path.is_file() or not _receipts(path):
        return False
    return _receipt(path, file_digest(path)).exists()


def is_stored(root: Path, inside: Path) -> bool:
    """Says whether a file below `root` is part of a store or of an exported model."""
    for above in inside.parents:
        if above.parts and (root / above / MODEL_MARKER).exists():
            return True
        is_named_so = _IN_A_STORE.fullmatch(inside.relative_to(above).as_posix())
        if is_named_so and (root / above / STORE_MARKER).exists():
            return True
    return False


def check_replaceable(paths: Iterable[Path]) -> None:
    """Refuses a path that holds anything but an unchanged output or an empty file."""
    for path in paths:
        nearest = next(parent for parent in path.absolute().parents if os.path.lexists(parent))
        if not nearest.is_dir():
            raise InputError(f"cannot write {path}, because {nearest} is not a folder")
        is_empty = not path.is_symlink() and path.is_file() and not path.stat().st_size
        if os.path.lexists(path) and not is_empty and not is_output(path):
            cause = "has changed since dgsweep wrote it"
            if not _receipts(path):
                cause = "dgsweep has no record of writing"
            raise InputError(
                f"this would overwrite {path}, which {cause}. Move or delete it, or choose another"
                " place with --to."
            )


@contextmanager
def writing_output(path: Path) -> Iterator[IO[bytes]]:
    """Writes a file whole, with its receipt."""
    check_replaceable([path])
    remove_abandoned(path.parent)
    with writing_whole(path) as file:
        yield file
        file.flush()
        # Again, because somebody may have saved the file while this was being written.
        check_replaceable([path])
        if path.exists():
            shutil.copymode(path, file.name)
        # The receipt goes first, so that a crash leaves no output without one.
        receipt = _receipt(path, file_digest(Path(file.name)))
        receipt.parent.mkdir(exist_ok=True)
        receipt.touch()
    for old in _receipts(path) - {receipt}:
        old.unlink(missing_ok=True)


def write_output(path: Path, data: bytes) -> None:
    with writing_output(path) as file:
        file.write(data)


def remove_output(path: Path) -> None:
    """Deletes the file if it is an unchanged output, and otherwise leaves it."""
    if is_output(path):
        path.unlink()
        for receipt in _receipts(path):
            receipt.unlink(missing_ok=True)
        with suppress(OSError):
            (path.parent / RECEIPTS).rmdir()


def _receipt(path: Path, content: str) -> Path:
    return path.parent / RECEIPTS / f"{digest(path.name)}-{content}"


def _receipts(path: Path) -> set[Path]:
    return set((path.parent / RECEIPTS).glob(_receipt(path, "*").name))
