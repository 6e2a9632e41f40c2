"""From a path, a folder, a pattern or a Hugging Face address to files, and to domain names."""

import glob
import os
import re
from collections.abc import Sequence
from pathlib import Path

from dgsweep.datasets.limits import MAX_BYTES
from dgsweep.datasets.opening import is_compressed
from dgsweep.datasets.own.sheets import SUFFIXES
from dgsweep.errors import InputError

HUB = "hf://"
_HUB_PATH = re.compile(r"hf://(?:datasets/)?([^/@]+/[^/@]+)(?:@([^/]+))?/?(.*)")
_NOT_DATA = re.compile(
    r"[.~_].*|(readme|licen[cs]e|dataset_infos?|dataset_dict)\b.*", re.IGNORECASE
)


def data_files(path: str) -> list[Path]:
    local = _from_hub(path) if path.startswith(HUB) else Path(path)
    if local.is_file():
        files = [local]
    else:
        # A folder's own name may hold brackets, which are no pattern.
        root = next(folder for folder in (local, *local.parents) if folder.is_dir())
        pattern = "**" if root == local else str(local.relative_to(root))
        if not glob.has_magic(pattern):
            raise InputError(f"there is no file or folder {path}")
        matches = glob.glob(pattern, root_dir=root, recursive=True)  # noqa: PTH207
        files = sorted(root / m for m in matches if _is_data(root / m, any_suffix=root != local))
        if not files:
            raise InputError(f"{path} has no data files; expected {', '.join(SUFFIXES)}")
    if (size := sum(file.stat().st_size for file in files)) > MAX_BYTES:
        raise InputError(
            f"{path} is {size / 1e9:,.0f} GB, and the limit is {MAX_BYTES / 1e9:.0f}; take a sample"
        )
    return files


def domains_of(files: Sequence[Path]) -> list[str]:
    """The first part of each path that differs: a file's name, or a folder's above its shards."""
    root = os.path.commonpath([file.parent for file in files])
    names = []
    for file in files:
        first, *below = file.relative_to(root).parts
        stem = first if below else _unpacked(Path(first)).stem
        names.append(re.sub(r"-\d+-of-\d+.*", "", stem))
    return names


def _unpacked(path: Path) -> Path:
    return Path(path.stem) if is_compressed(path) else path


def _is_data(path: Path, any_suffix: bool) -> bool:
    is_known = _unpacked(path).suffix.lower() in SUFFIXES or path.suffix.lower() == ".zip"
    return (any_suffix or is_known) and path.is_file() and not _NOT_DATA.fullmatch(path.name)


def _from_hub(address: str) -> Path:
    from huggingface_hub import snapshot_download

    if not (parts := _HUB_PATH.fullmatch(address)):
        raise InputError(f"{address}: expected hf://datasets/OWNER/NAME[@REVISION][/FILES]")
    name, revision, inside = parts.groups()
    wanted = [inside, f"{inside.rstrip('/')}/*"] if inside else [f"*{end}*" for end in SUFFIXES]
    try:
        folder = snapshot_download(
            name, repo_type="dataset", revision=revision, allow_patterns=wanted
        )
    # The hub's errors share no base class: some are its HTTP library's own.
    except Exception as error:
        raise InputError(
            f"cannot get the data set {name} ({type(error).__name__}). Check the network,"
            " its name and revision on huggingface.co, and HF_TOKEN if it is private."
        ) from error
    return Path(folder, inside)
