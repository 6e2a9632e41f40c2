"""Copies between a store on this computer and its copy on a lab's head."""

import shutil
from pathlib import Path

from dgsweep.launch.ssh import Remote
from dgsweep.outputs import STORE_MARKER
from dgsweep.store.store import Store

# Only these travel, since a store's folder may hold files of the user's too.
_WORK = (
    "answers/*.json",
    "features/*.safetensors",
    "published/*.json",
    "records/*.parquet",
    "weights/*.safetensors",
)
_HISTORY = (
    "failures/*.json",
    "rows/*.parquet",
    "sweeps/*.parquet",
    "wandb/data/***",
    "wandb/offline-run-*/***",
)
_PARTS = "parts.json"
_SHOWN_PLANS = (STORE_MARKER, "plan.parquet", "plans/*.parquet", _PARTS)


def send_store(store: Store, head: Remote, place: str) -> None:
    if store.exists():
        head.send(Path(store.location), place, "--update", *_only(*_WORK))


def fetch_store(store: Store, head: Remote, place: str) -> None:
    """Copies the head's results here. Reports then show its sweep, and the others are kept."""
    if head.read(f"{place}/{STORE_MARKER}") is None:
        return
    store.check_writable()
    for plan in store.shown_plans():
        store.keep_plan(plan)
    folder = Path(store.location)
    head.fetch(place, folder, "--update", *_only(*_WORK, *_HISTORY))
    head.fetch(place, folder, "--checksum", *_only(*_SHOWN_PLANS))
    if head.read(f"{place}/{_PARTS}") is None:
        store.files.delete(_PARTS)
    _remove_rewritten_runs(folder / "wandb")


def _only(*patterns: str) -> list[str]:
    folders = dict.fromkeys(f"{name.partition('/')[0]}/" for name in patterns if "/" in name)
    included = (f"--include=/{pattern}" for pattern in (*folders, *patterns))
    # A folder that is a link to another disk stays one.
    return ["--keep-dirlinks", "--exclude=.*", *included, "--exclude=*"]


def _remove_rewritten_runs(folder: Path) -> None:
    """Keeps only the latest folder of each offline W&B run that the head wrote again."""
    # dgsweep's ids have 16 digits, and W&B's own have 8 characters.
    runs = sorted(folder.glob("offline-run-*-" + "[0-9a-f]" * 16))
    latest = {run.name.rpartition("-")[2]: run for run in runs}
    for run in set(runs) - set(latest.values()):
        shutil.rmtree(run)
