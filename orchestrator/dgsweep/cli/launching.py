"""Commands that set up, start and end clusters."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from dgsweep.errors import InputError
from dgsweep.wording import printable

if TYPE_CHECKING:
    from dgsweep.launch.site import Site

_to_option = click.option(
    "--to",
    type=click.Path(file_okay=False, path_type=Path),
    help="The folder for the report.  [default: runs/SWEEP/report]",
)


def _say(text: str) -> None:
    click.echo(printable(text))


def _site(cluster: str, to_launch: bool = True, **settings: Any) -> "Site":
    from dgsweep.launch.cluster_file import read_cluster_file
    from dgsweep.launch.lifecycle import open_site

    return open_site(read_cluster_file(cluster, to_launch).overriding(**settings))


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
    from dgsweep.launch.starter import DEMO_SWEEP, starter_sweep
    from dgsweep.launch.templates import SWEEP_FILE, write_templates

    if overrides and not (data and all(each.lower().startswith("data.") for each in overrides)):
        raise InputError("init takes --set for DATA alone, such as data.text=body; edit the rest")
    if data and Path(SWEEP_FILE).exists():
        raise InputError(f"{SWEEP_FILE} exists; remove or rename it, or run this in another folder")
    text, notes = starter_sweep(data, overrides, allotted_cpus()) if data else (DEMO_SWEEP, [])
    for note in notes:
        _say(note)
    for path, written in write_templates(Path(), text):
        _say(f"Wrote {path}" if written else f"Kept {path}, which exists")


@click.command()
@click.argument("cluster")
@click.argument("source", metavar="[SWEEP]", default="papers")
@click.option("--set", "overrides", metavar="KEY=VALUE", multiple=True, help="As for `run`.")
@click.option(
    "--out",
    metavar="DIR|s3://...",
    help="The store.  [default: a private bucket on AWS, otherwise runs/SWEEP]",
)
@_to_option
@click.option("--yes", "-y", is_flag=True, help="Start without asking.")
@click.option("--dry-run", is_flag=True, help="Show the plan, and contact nothing.")
@click.option("--detach", is_flag=True, help="Return once the job has started.")
@click.option("--keep", is_flag=True, help="Leave the cluster up, until its time limit.")
@click.option("--max-hours", type=float, help="The time limit.  [default: from CLUSTER]")
@click.option(
    "--ssh-from",
    metavar="RANGE",
    multiple=True,
    help="On AWS, the addresses that may use SSH.  [default: this computer's]",
)
def launch(
    cluster: str,
    source: str,
    overrides: tuple[str, ...],
    out: str | None,
    to: Path | None,
    yes: bool,
    dry_run: bool,
    detach: bool,
    keep: bool,
    max_hours: float | None,
    ssh_from: tuple[str, ...],
) -> None:
    """Run a sweep on a cluster, fetch its report and take the cluster down.

    CLUSTER is a Ray cluster file, such as the cluster/aws.yaml that `init` writes. SWEEP is a
    sweep file or a preset, by default `papers`. Ctrl-C takes the cluster down too.
    """
    from dgsweep.launch.lifecycle import Launch
    from dgsweep.sweeps.parts import load_programme

    site = _site(cluster, max_hours=max_hours, ssh_from=ssh_from)
    planned = Launch(site, load_programme(source, overrides), out, to, keep, _say)
    if not dry_run:
        planned.check()
    _say(planned.describe())
    if dry_run:
        _say("This was a dry run: nothing was contacted or started.")
        return
    if not yes:
        click.confirm("Launch?", abort=True)
    click.get_current_context().exit(planned.run(detach))


@click.command()
@click.argument("cluster")
@_to_option
def attach(cluster: str, to: Path | None) -> None:
    """Follow a cluster's job to its end and fetch its report. Ctrl-C leaves the job running."""
    from dgsweep.launch import lifecycle

    click.get_current_context().exit(lifecycle.attach(_site(cluster), to, _say))


@click.command()
@click.argument("cluster")
def down(cluster: str) -> None:
    """End a cluster and its job, and list anything that is left. Results are kept."""
    from dgsweep.launch import lifecycle

    click.get_current_context().exit(
        0 if lifecycle.down(_site(cluster, to_launch=False), _say) else 1
    )
