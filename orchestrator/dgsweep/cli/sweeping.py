"""Commands that make or take a sweep."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from dgsweep.cli.base import console, say
from dgsweep.errors import InputError
from dgsweep.wording import printable

_out_option = click.option("--out", metavar="DIR", help="The store.  [default: runs/SWEEP]")


def _takes_sweep(command: Callable[..., Any]) -> Callable[..., Any]:
    help_text = "Override a setting: a dotted key and a YAML value, such as train.epochs=3."
    option = click.option("--set", "overrides", metavar="KEY=VALUE", multiple=True, help=help_text)
    return click.argument("source", metavar="SWEEP")(option(command))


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

    from dgsweep.analysis.status import sweep_status
    from dgsweep.reports.terminal import print_answer, print_tables
    from dgsweep.running import open_sweep, run_and_publish

    programme, store = open_sweep(source, overrides, out)
    contents = run_and_publish(programme, store, console(stderr=True), address, in_process)
    statuses, report = list(map(sweep_status, contents.studies)), contents.report()
    say("\n".join(status.describe() for status in statuses))
    print_answer(report, console())
    print_tables((table for _, part in report.parts for table in part.summary), console())
    click.get_current_context().exit(0 if all(status.complete for status in statuses) else 1)


@click.command()
@_takes_sweep
@_out_option
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def plan(source: str, overrides: tuple[str, ...], out: str | None, as_json: bool) -> None:
    """Show what `run` would train and download, without doing either."""
    from dgsweep.planning.summary import summarise
    from dgsweep.running import open_sweep

    found = summarise(*open_sweep(source, overrides, out))
    click.echo(json.dumps(found.to_json(), indent=2) if as_json else printable(found.describe()))


@click.command()
@_takes_sweep
@click.option("--left-out", is_flag=True, help="Print each row left out, and why, as CSV.")
def data(source: str, overrides: tuple[str, ...], left_out: bool) -> None:
    """Fetch a sweep's data and models, and describe what was read."""
    from dgsweep.planning.description import data_tables, left_out_rows
    from dgsweep.reports.spreadsheet import csv_text
    from dgsweep.reports.terminal import print_tables
    from dgsweep.sweeps.parts import load_programme

    sweeps = load_programme(source, overrides).sweeps
    if not left_out:
        print_tables((table for sweep in sweeps for table in data_tables(sweep)), console())
        return
    reasons = (pair for sweep in sweeps for pair in left_out_rows(sweep.inputs().dataset).items())
    rows = (
        (file, n, why) for why, files in reasons for file, lines in files.items() for n in lines
    )
    say(csv_text([("file", "line", "reason"), *sorted(rows)]), nl=False)


@click.command()
@click.argument("data", required=False)
@click.option(
    "--set", "overrides", metavar="KEY=VALUE", multiple=True, help="Such as data.text=body."
)
def init(data: str | None, overrides: tuple[str, ...]) -> None:
    """Write sweep.yaml and the cluster files here, keeping any that exist.

    With DATA (a file, a folder, a pattern or an hf:// path), the sweep suits it and this machine.
    """
    from dgsweep.execution.machines import allotted_cpus
    from dgsweep.starter.files import SWEEP_FILE, write_templates
    from dgsweep.starter.sweep_file import DEMO_SWEEP, starter_sweep

    if overrides and not (data and all(each.lower().startswith("data.") for each in overrides)):
        raise InputError("init takes --set for DATA alone, such as data.text=body; edit the rest")
    if data and Path(SWEEP_FILE).exists():
        raise InputError(f"{SWEEP_FILE} exists; remove or rename it, or run this in another folder")
    text, notes = starter_sweep(data, overrides, allotted_cpus()) if data else (DEMO_SWEEP, [])
    for note in notes:
        say(note)
    for path, written in write_templates(Path(), text):
        say(f"Wrote {path}" if written else f"Kept {path}, which exists")
