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
from dgsweep.outputs import is_output, is_stored

HUB = "hf://"
_HUB_PATH = re.compile(r"hf://(?:datasets/)?([^/@]+/[^/@]+)(?:@([^/]+))?/?(.*)")
_ABOUT_THE_DATA = re.compile(
    r"(readme|licen[cs]e)\.txt|dataset_(infos?|dict)\.json|_\w+", re.IGNORECASE
)
_SPLITS = "train|training|test|dev|val|valid|validation|unlabell?ed"
_SPLIT = re.compile(rf"^({_SPLITS})($|[-_. ]+)|[-_. ]+({_SPLITS})$", re.IGNORECASE)


def data_files(path: str) -> tuple[list[Path], list[Path]]:
    """The files to read, and those beside them that are not data."""
    local = _from_hub(path) if path.startswith(HUB) else Path(path)
    if local.is_file():
        files, others = [local], []
    else:
        # A folder's own name may hold brackets, which are no pattern.
        root = next(folder for folder in (local, *local.parents) if folder.is_dir())
        pattern = "**" if root == local else str(local.relative_to(root))
        if not glob.has_magic(pattern):
            raise InputError(f"there is no file or folder {path}")
        matches = glob.glob(pattern, root_dir=root, recursive=True)  # noqa: PTH207
        found = sorted(root / match for match in matches if _is_users(root, Path(match)))
        files = [file for file in found if _is_data(file, any_suffix=root != local)]
        # Reports and predictions are data only where there is nothing else.
        files = [file for file in files if not is_output(file)] or files
        others = sorted(set(found) - set(files))
        if not files:
            raise InputError(f"{path} has no data files; expected {', '.join(SUFFIXES)}")
    if (size := sum(file.stat().st_size for file in files)) > MAX_BYTES:
        raise InputError(
            f"{path} is {size / 1e9:,.0f} GB, and the limit is {MAX_BYTES / 1e9:.0f}; take a sample"
        )
    return files, others


def domains_of(files: Sequence[Path]) -> list[str]:
    """Names each file's domain by the first part of its path that differs from the others'.

    Words for a split or a shard, such as "train", do not count.
    """
    root = os.path.commonpath([file.parent for file in files])

    def domain(file: Path, strip: bool) -> str:
        *folders, name = file.relative_to(root).parts
        parts = [*folders, re.sub(r"-\d+-of-\d+.*", "", _unpacked(Path(name)).stem)]
        return next(filter(None, (_SPLIT.sub("", part) if strip else part for part in parts)), "")

    whole, bare = ([domain(file, strip) for file in files] for strip in (False, True))
    # Beside "books", "train tickets" is a name like any other.
    is_split = len(set(bare)) != len(set(whole)) or any(map(_SPLIT.fullmatch, whole))
    return bare if is_split else whole


def _unpacked(path: Path) -> Path:
    return Path(path.stem) if is_compressed(path) else path


def _is_data(path: Path, any_suffix: bool) -> bool:
    is_known = _unpacked(path).suffix.lower() in SUFFIXES or path.suffix.lower() == ".zip"
    return (any_suffix or is_known) and not _ABOUT_THE_DATA.fullmatch(path.name)


def _is_users(root: Path, inside: Path) -> bool:
    """Says whether this is a file, and neither Excel's lock file nor a store's or a model's."""
    is_file = (root / inside).is_file() and not inside.name.startswith("~$")
    return is_file and not is_stored(root, inside)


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
