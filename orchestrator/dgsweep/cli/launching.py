"""Commands that start and end clusters."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from dgsweep.cli.base import say

if TYPE_CHECKING:
    from dgsweep.launch.provider import Provider

_to_option = click.option(
    "--to",
    type=click.Path(file_okay=False, path_type=Path),
    help="The folder for the report.  [default: runs/SWEEP/report]",
)


def _provider(cluster: str, to_launch: bool = True, **settings: Any) -> "Provider":
    from dgsweep.launch.cluster_file import read_cluster_file
    from dgsweep.launch.lifecycle import open_provider

    return open_provider(read_cluster_file(cluster, to_launch).overriding(**settings))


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

    provider = _provider(cluster, max_hours=max_hours, ssh_from=ssh_from)
    planned = Launch(provider, load_programme(source, overrides), out, to, keep, say)
    if not dry_run:
        planned.check()
    say(planned.describe())
    if dry_run:
        say("This was a dry run: nothing was contacted or started.")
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

    click.get_current_context().exit(lifecycle.attach(_provider(cluster), to, say))


@click.command()
@click.argument("cluster")
def down(cluster: str) -> None:
    """End a cluster and its job, and list anything that is left. Results are kept."""
    from dgsweep.launch import lifecycle

    is_gone = lifecycle.down(_provider(cluster, to_launch=False), say)
    click.get_current_context().exit(0 if is_gone else 1)
