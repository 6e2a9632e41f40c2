"""The `dgsweep` command. Commands import what they need when they run, so that --help is quick."""

import click

from dgsweep.cli import launching, reading, serving, sweeping
from dgsweep.cli.base import Commands


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="dgsweep")
def main() -> None:
    """Find which training method holds up on a text domain it has never seen.

    SWEEP is a YAML file or a preset; start with `dgsweep run demo`, or with your own data:
    `dgsweep init FILE.csv`. OUT is the folder that `run` wrote to.
    """


for command in (sweeping.init, sweeping.run, sweeping.plan, sweeping.data):
    main.add_command(command)
for command in (reading.status, reading.results, reading.report, reading.publish):
    main.add_command(command)
for command in (serving.export, serving.predict):
    main.add_command(command)
for command in (launching.launch, launching.attach, launching.down):
    main.add_command(command)
