"""Commands that read a store."""

import json
from pathlib import Path

import click

from dgsweep.cli.base import console, say

sweep_option = click.option(
    "--sweep",
    "sweeps",
    metavar="ID",
    multiple=True,
    help="An earlier sweep of the store, as `status` lists them.  [default: the last one run]",
)


@click.command()
@click.argument("out")
@sweep_option
def status(out: str, sweeps: tuple[str, ...]) -> None:
    """Count the trials done, failed and pending, with the causes of failure.

    The exit status is 0 when every trial is done, and otherwise 1.
    """
    from dgsweep.analysis.status import sweep_status
    from dgsweep.analysis.stored_sweep import StoredSweep
    from dgsweep.store.history import other_sweeps

    studies = StoredSweep.open(out, sweeps).studies
    found = list(map(sweep_status, studies))
    others = other_sweeps(studies[0].store, {study.manifest.id for study in studies})
    say("\n".join([*(each.describe() for each in found), *others]))
    click.get_current_context().exit(0 if all(each.complete for each in found) else 1)


@click.command()
@click.argument("out")
@click.option("--format", "form", type=click.Choice(["csv", "json"], False), default="csv")
@sweep_option
def results(out: str, form: str, sweeps: tuple[str, ...]) -> None:
    """Print one row per trial."""
    from dgsweep.analysis.results import results_table
    from dgsweep.analysis.stored_sweep import StoredSweep
    from dgsweep.reports.spreadsheet import csv_text

    table = results_table(*StoredSweep.open(out, sweeps).studies)
    rows = table.to_pylist()
    if form == "json":
        click.echo("[\n" + ",\n".join(map(json.dumps, rows)) + "\n]")
    else:
        lines = [table.column_names, *(row.values() for row in rows)]
        say(csv_text(lines), nl=False)


@click.command()
@click.argument("out")
@click.option(
    "--format",
    "form",
    type=click.Choice(["terminal", "markdown", "latex", "csv", "html"], False),
    help="[default: terminal; with --to, all the others]",
)
@click.option(
    "--to",
    type=click.Path(file_okay=False, path_type=Path),
    help="Write the report, and the winning settings as sweep files, into this folder.",
)
@sweep_option
def report(out: str, form: str | None, to: Path | None, sweeps: tuple[str, ...]) -> None:
    """Say which method to use, with the tables, statistics and figures behind it."""
    if to and form == "terminal":
        raise click.UsageError("--to writes files; choose another --format, or none for all")

    from dgsweep.analysis.stored_sweep import StoredSweep
    from dgsweep.reports.documents import FILE_NAMES, Documents
    from dgsweep.reports.terminal import print_answer, print_tables

    found = StoredSweep.open(out, sweeps).report()
    if to:
        for path in Documents(found).write(to, [form] if form else list(FILE_NAMES)):
            say(str(path))
    elif form and form != "terminal":
        click.echo(Documents(found).text(form).encode(), nl=False)
    else:
        print_answer(found, console())
        print_tables(found.tables, console())


@click.command()
@click.argument("out")
@click.option("--project", help="The W&B project.  [default: the sweep's, or WANDB_PROJECT]")
@click.option("--entity", help="The W&B team or user.")
@click.option("--afresh", is_flag=True, help="Use new run ids, after deleting runs in W&B.")
@sweep_option
def publish(
    out: str, project: str | None, entity: str | None, afresh: bool, sweeps: tuple[str, ...]
) -> None:
    """Send the results to Weights & Biases.

    Without a project, nothing is uploaded: the runs are written offline in OUT/wandb.
    """
    from dgsweep.reports.wandb.destination import Destination
    from dgsweep.reports.wandb.publisher import Publisher
    from dgsweep.store.history import chosen_parts
    from dgsweep.store.store import Store

    store = Store(out)
    manifest, _ = chosen_parts(store, sweeps)[1][0].read_manifest()
    asked = {"project": project, "entity": entity}
    destination = Destination.choose(store, asked, manifest.wandb.model_dump())
    if destination is None:
        raise click.UsageError("WANDB_MODE is disabled, so there is nowhere to publish to")
    if afresh and not destination.online:
        raise click.UsageError("--afresh is for a W&B project; offline runs are replaced as needed")
    with Publisher(store, destination, afresh, sweeps) as publisher:
        say(publisher.finish())
