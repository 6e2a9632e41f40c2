"""Commands that take a sweep."""

import json
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from dgsweep.cli.base import console

if TYPE_CHECKING:
    from dgsweep.store.store import Store
    from dgsweep.sweeps.sweep import Sweep

_out_option = click.option("--out", metavar="DIR", help="The store.  [default: runs/SWEEP]")


def _takes_sweep(command: Callable[..., Any]) -> Callable[..., Any]:
    help_text = "Override a setting: a dotted key and a YAML value, such as train.epochs=3."
    option = click.option("--set", "overrides", metavar="KEY=VALUE", multiple=True, help=help_text)
    return click.argument("source", metavar="SWEEP")(option(command))


def _open(source: str, overrides: tuple[str, ...], out: str | None) -> "tuple[Sweep, Store]":
    from dgsweep.store.store import Store
    from dgsweep.sweeps.sweep import load_sweep

    sweep = load_sweep(source, overrides)
    return sweep, Store(out or Path("runs", sweep.document.name))


@click.command()
@_takes_sweep
@_out_option
@click.option("--address", metavar="HOST:PORT", help="The Ray cluster to join.")
@click.option("--in-process", is_flag=True, help="Train one stack at a time, without Ray.")
def run(
    source: str, overrides: tuple[str, ...], out: str | None, address: str | None, in_process: bool
) -> None:
    """Train what the store lacks of a sweep, and show the results."""
    if address and in_process:
        raise click.UsageError("--address and --in-process exclude each other")
    sweep, store = _open(source, overrides, out)

    from dgsweep.analysis.report import Report
    from dgsweep.analysis.status import sweep_status
    from dgsweep.execution.run import run_sweep
    from dgsweep.reports.terminal import print_answer, print_tables
    from dgsweep.reports.wandb.destination import Destination
    from dgsweep.reports.wandb.publisher import Publisher, PublishError

    destination = Destination.choose(store, sweep.wandb.model_dump())
    # A store on S3 has no folder for offline runs to lie in.
    publishes = destination and (destination.online or store.folder)
    with Publisher(store, destination) if destination and publishes else nullcontext() as publisher:
        study = run_sweep(sweep, store, console(stderr=True), address, in_process)
        status, report = sweep_status(study), Report(study)
        if publisher:
            click.echo(f"Publishing to {destination}.", err=True)
            try:
                click.echo(publisher.finish(), err=True)
            except PublishError as error:
                click.echo(f"Warning: {error}", err=True)
    click.echo(status.describe())
    print_answer(report, console())
    print_tables(report.summary, console())
    click.get_current_context().exit(0 if status.complete else 1)


@click.command()
@_takes_sweep
@_out_option
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def plan(source: str, overrides: tuple[str, ...], out: str | None, as_json: bool) -> None:
    """Show what `run` would train and download, without doing either."""
    from dgsweep.sweeps.outlook import outlook

    found = outlook(*_open(source, overrides, out))
    click.echo(json.dumps(found.to_json(), indent=2) if as_json else found.describe())


@click.command()
@_takes_sweep
def data(source: str, overrides: tuple[str, ...]) -> None:
    """Fetch a sweep's data and models, and describe what was read."""
    from dgsweep.reports.terminal import print_tables
    from dgsweep.sweeps.description import data_tables
    from dgsweep.sweeps.sweep import load_sweep

    print_tables(data_tables(load_sweep(source, overrides)), console())
