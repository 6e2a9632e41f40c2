"""Commands that make and use a model."""

import sys
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import click

from dgsweep.cli.base import console, say
from dgsweep.cli.reading import sweep_option
from dgsweep.errors import InputError
from dgsweep.wording import counted


@click.command()
@click.argument("out")
@click.option("--to", required=True, type=click.Path(path_type=Path), help="A new folder.")
@click.option("--method", help="A method of the sweep.  [default: the best on held-out domains]")
@click.option("--architecture", help="An architecture of the sweep.  [default: the best]")
@click.option("--for", "target", metavar="DOMAIN", help="The domain that the method may adapt to.")
@click.option("--part", help="The sweep to take it from, in a store of several.")
@click.option("--set", "overrides", metavar="KEY=VALUE", multiple=True, help="As for `run`.")
@sweep_option
def export(out: str, to: Path, part: str | None, sweeps: tuple[str, ...], **choices: Any) -> None:
    """Train the best method on all domains, and save it with a model card."""
    from dgsweep.analysis.stored_sweep import StoredSweep
    from dgsweep.serving.export import export_model

    export_model(StoredSweep.open(out, sweeps).part(part), to, console(stderr=True), **choices)
    say(str(to))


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
    from dgsweep.outputs import check_replaceable, writing_output

    if to and to.exists() and to.samefile(file):
        raise InputError(f"this would overwrite {to}, which is the file to label; name another")
    check_replaceable([to] if to else [])
    from dgsweep.datasets.own.sheets import Form
    from dgsweep.execution.machines import allotted_threads
    from dgsweep.serving.classifier import Classifier
    from dgsweep.serving.guards import guarded
    from dgsweep.serving.labelling import labelled
    from dgsweep.serving.writers import DELIMITERS, WRITERS
    from dgsweep_trainers.devices.runtime import tune_process

    if to and to.suffix.lower() not in WRITERS:
        raise InputError(f"--to {to}: the name must end in one of {', '.join(WRITERS)}")
    tune_process(allotted_threads())
    found = labelled(Classifier(folder, trust_code), file, Form(**form), columns)
    click.echo(f"The text is in {', '.join(map(repr, found.text_columns))}.", err=True)
    suffix = to.suffix.lower() if to else ".jsonl" if found.sheet.is_json else ".csv"
    if suffix in DELIMITERS and not verbatim:
        found = guarded(found)
    with writing_output(to) if to else nullcontext(sys.stdout.buffer) as output:
        WRITERS[suffix](found, output)
    notes = [f"{file}: {remark}." for remark in found.sheet.all_remarks()]
    for reason, lines in found.sheet.skipped.items():
        notes.append(f"Left out: {counted(len(lines), 'row')}, {reason}.")
    for note in [*notes, *found.notes]:
        say(note, err=True)
