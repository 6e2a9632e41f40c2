"""Runs a sweep while publishing it, for the command and the Python API alike."""

from collections.abc import Sequence
from contextlib import nullcontext
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from dgsweep.store.store import Store
from dgsweep.sweeps.document import SweepSpec
from dgsweep.sweeps.parts import Programme, load_programme

if TYPE_CHECKING:
    from rich.console import Console

    from dgsweep.analysis.stored_sweep import StoredSweep


def open_sweep(
    source: SweepSpec, overrides: Sequence[str], out: str | PathLike[str] | None
) -> tuple[Programme, Store]:
    programme = load_programme(source, overrides)
    return programme, Store(str(out or Path("runs", programme.name)))


def run_and_publish(
    programme: Programme, store: Store, console: "Console", address: str | None, in_process: bool
) -> "StoredSweep":
    from dgsweep.execution.run import run_programme
    from dgsweep.reports.wandb.destination import Destination
    from dgsweep.reports.wandb.publisher import Publisher, PublishError

    destination = Destination.choose(store, programme.sweeps[0].wandb.model_dump())
    # A store on S3 has no folder for offline runs to lie in.
    publishes = destination and (destination.online or store.folder)
    with Publisher(store, destination) if destination and publishes else nullcontext() as publisher:
        contents = run_programme(programme, store, console, address, in_process)
        if publisher:
            console.print(f"Publishing to {destination}.", soft_wrap=True)
            try:
                console.print(publisher.finish(), soft_wrap=True)
            except PublishError as error:
                console.print(f"Warning: {error}", soft_wrap=True)
    return contents
