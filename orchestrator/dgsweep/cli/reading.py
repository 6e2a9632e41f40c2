"""Commands that read a store."""

import json
from pathlib import Path

import click

from dgsweep.cli.base import console


@click.command()
@click.argument("out")
def status(out: str) -> None:
    """Count the trials done, failed and pending, with the causes of failure.

    The exit status is 0 when every trial is done, and otherwise 1.
    """
    from dgsweep.analysis.status import sweep_status
    from dgsweep.analysis.study import Study

    found = sweep_status(Study.open(out))
    click.echo(found.describe())
    click.get_current_context().exit(0 if found.complete else 1)


@click.command()
@click.argument("out")
@click.option("--format", "form", type=click.Choice(["csv", "json"], False), default="csv")
def results(out: str, form: str) -> None:
    """Print one row per trial."""
    from dgsweep.analysis.results import results_table
    from dgsweep.analysis.study import Study
    from dgsweep.reports.spreadsheet import csv_text

    table = results_table(Study.open(out))
    rows = table.to_pylist()
    if form == "json":
        click.echo("[\n" + ",\n".join(map(json.dumps, rows)) + "\n]")
    else:
        click.echo(csv_text([table.column_names, *(row.values() for row in rows)]), nl=False)


@click.command()
@click.argument("out")
@click.option(
    "--format", "form", type=click.Choice(["terminal", "markdown"], False), default="terminal"
)
@click.option(
    "--to",
    type=click.Path(file_okay=False, path_type=Path),
    help="Write the report into this folder instead of printing it.",
)
def report(out: str, form: str, to: Path | None) -> None:
    """Show the results as tables."""
    from dgsweep.analysis.study import Study
    from dgsweep.analysis.tables import summary_tables
    from dgsweep.files import write_whole
    from dgsweep.reports.markdown import markdown
    from dgsweep.reports.terminal import print_tables

    tables = summary_tables(Study.open(out))
    if to:
        write_whole(to / "report.md", markdown(tables).encode())
        click.echo(to / "report.md")
    elif form == "markdown":
        click.echo(markdown(tables), nl=False)
    else:
        print_tables(tables, console())
