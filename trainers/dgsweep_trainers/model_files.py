"""Finds the folder of a Hugging Face model, and downloads it if this machine lacks it.

Models are always loaded from that folder. Given a name, transformers would contact the hub, and
ask it to convert a repository that has only .bin weights.
"""

from pathlib import Path
from typing import Any

WEIGHTS = ("model*.safetensors", "pytorch_model*.bin")
SMALL_FILES = ("*.json", "*.txt", "*.model", "*.codes", "*.py", "*.jinja")


def model_folder(name: str, revision: str | None) -> Path:
    return folder_at_hand(name, revision) or _download(name, revision)


def folder_at_hand(name: str, revision: str | None) -> Path | None:
    """The folder of that name, or the model's in the Hugging Face cache. It makes no request."""
    if Path(name).is_dir():
        return Path(name)
    from huggingface_hub import try_to_load_from_cache

    config = try_to_load_from_cache(name, "config.json", revision=revision)
    if not isinstance(config, str):
        return None
    folder = Path(config).parent
    has_tokenizer = any(any(folder.glob(kind)) for kind in ("*vocab*", "tokenizer.json", "*.model"))
    return folder if has_tokenizer and weight_files(folder) else None


def weight_files(folder: Path) -> list[Path]:
    return next((found for pattern in WEIGHTS if (found := list(folder.glob(pattern)))), [])


def _download(name: str, revision: str | None) -> Path:
    from huggingface_hub import snapshot_download

    for weights in WEIGHTS:
        wanted: dict[str, Any] = {
            "allow_patterns": [*SMALL_FILES, weights],
            "ignore_patterns": "*/*",
        }
        folder = Path(snapshot_download(name, revision=revision, **wanted))
        if weight_files(folder):
            break
    return folder
