"""Exit statuses and consoles."""

import errno
from typing import TYPE_CHECKING, Any

import click

from dgsweep.errors import DgsweepError

if TYPE_CHECKING:
    from rich.console import Console

_INTERRUPTED = 130


class Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (DgsweepError, OSError) as error:
            if isinstance(error, OSError) and error.errno == errno.EPIPE:
                raise
            click.echo(f"Error: {error}", err=True)
            ctx.exit(getattr(error, "exit_status", 1))
        except KeyboardInterrupt:
            click.echo("\nInterrupted. The same command carries on from here.", err=True)
            ctx.exit(_INTERRUPTED)


def console(stderr: bool = False) -> "Console":
    from rich.console import Console

    screen = Console(stderr=stderr, highlight=False, markup=False, emoji=False)
    if not screen.is_terminal:
        # A file or a pipe has no edge to wrap at.
        screen.width = 10_000
    return screen
