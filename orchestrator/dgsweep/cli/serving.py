"""Commands that make and use a model."""

import sys
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from dgsweep.cli.base import console
from dgsweep.errors import InputError


@click.command()
@click.argument("out")
@click.option("--to", required=True, type=click.Path(path_type=Path), help="A new folder.")
@click.option("--method", help="A method of the sweep.  [default: the best on held-out domains]")
@click.option("--architecture", help="An architecture of the sweep.  [default: the best]")
@click.option("--for", "target", metavar="DOMAIN", help="The domain that the method may adapt to.")
@click.option("--part", help="The sweep to take it from, in a store of several.")
@click.option("--set", "overrides", metavar="KEY=VALUE", multiple=True, help="As for `run`.")
def export(out: str, to: Path, part: str | None, **choices: Any) -> None:
    """Train the best method on all domains, and save it with a model card."""
    from dgsweep.analysis.collection import Contents
    from dgsweep.serving.export import export_model

    export_model(Contents.open(out).part(part), to, console(stderr=True), **choices)
    click.echo(to)


@click.command()
@click.argument("folder", metavar="DIR")
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option(
    "--to",
    type=click.Path(dir_okay=False, path_type=Path),
    help="A .csv, .tsv, .jsonl or .parquet file.  [default: standard output]",
)
@click.option("--text", "columns", multiple=True, help="The text's column; repeat it to join some.")
@click.option("--header/--no-header", default=None, help="Whether FILE names its columns.")
@click.option("--encoding", help="FILE's, such as cp1252.")
@click.option("--delimiter", help="FILE's, such as ; or tab.")
@click.option("--sheet", help="The sheet of a workbook.")
@click.option("--verbatim", is_flag=True, help="Put no apostrophe before CSV cells like =1 or @a.")
@click.option("--trust-code", is_flag=True, help="Run the Python code that the model comes with.")
def predict(
    folder: str,
    file: Path,
    to: Path | None,
    columns: tuple[str, ...],
    verbatim: bool,
    trust_code: bool,
    **form: Any,
) -> None:
    """Add a predicted class and its probabilities to each row of FILE."""
    if not file.is_file():
        raise InputError(f"{file} is read more than once, so it must be a file and not a pipe")
    if to and to.exists() and (to.samefile(file) or not _is_replaceable(to)):
        raise InputError(f"--to would overwrite {to}; remove it, or name another file")

    from dgsweep.datasets.own.sheets import Form
    from dgsweep.execution.machines import allotted_cpus
    from dgsweep.files import writing_whole
    from dgsweep.serving.classifier import Classifier
    from dgsweep.serving.labelling import labelled
    from dgsweep.serving.writers import WRITERS
    from dgsweep.wording import counted
    from dgsweep_trainers.runtime import tune_process

    if to and to.suffix.lower() not in WRITERS:
        raise InputError(f"--to {to}: the name must end in one of {', '.join(WRITERS)}")
    tune_process(allotted_cpus())
    found = labelled(Classifier(folder, trust_code), file, Form(**form), columns)
    click.echo(f"The text is in {', '.join(map(repr, found.text_columns))}.", err=True)
    suffix = to.suffix.lower() if to else ".jsonl" if found.sheet.is_json else ".csv"
    with writing_whole(to) if to else nullcontext(sys.stdout.buffer) as output:
        WRITERS[suffix](replace(found, verbatim=verbatim), output)
    for remark in found.sheet.all_remarks():
        click.echo(f"{file}: {remark}.", err=True)
    for reason, lines in found.sheet.skipped.items():
        click.echo(f"Left out: {counted(len(lines), 'row')}, {reason}.", err=True)


def _is_replaceable(path: Path) -> bool:
    """Whether it is empty or holds earlier predictions, whose columns are named at one end."""
    with path.open("rb") as file:
        start = file.read(2**20)
        file.seek(max(0, path.stat().st_size - 2**20))
        return not start or b"probability_" in start + file.read()
