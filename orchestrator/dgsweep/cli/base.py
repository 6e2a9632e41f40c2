"""Exit statuses and consoles."""

import contextlib
import errno
import signal
from typing import TYPE_CHECKING, Any

import click

from dgsweep.errors import DgsweepError
from dgsweep.execution.interrupts import interrupting
from dgsweep.execution.threads import limit_thread_pools
from dgsweep.wording import printable

if TYPE_CHECKING:
    from rich.console import Console

_SIGNALS = "dgsweep.signals"


class Commands(click.Group):
    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        name, command, rest = super().resolve_command(ctx, args)
        # To interrupt a launch takes its cluster down, which a closed terminal must not do.
        numbers = [signal.SIGTERM] if name == "launch" else [signal.SIGTERM, signal.SIGHUP]
        ctx.with_resource(interrupting(numbers, ctx.meta.setdefault(_SIGNALS, [])))
        return name, command, rest

    def invoke(self, ctx: click.Context) -> Any:
        limit_thread_pools()
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:
            # After SIGHUP there may be no terminal to write to.
            with contextlib.suppress(OSError):
                click.echo("\nInterrupted. The same command carries on from here.", err=True)
            [number, *_] = ctx.meta.get(_SIGNALS) or [signal.SIGINT]
            ctx.exit(128 + number)
        except (DgsweepError, OSError) as error:
            if isinstance(error, OSError) and error.errno == errno.EPIPE:
                raise
            click.echo(f"Error: {printable(_message(error))}", err=True)
            ctx.exit(getattr(error, "exit_status", 1))


def _message(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename and error.strerror:
        return f"{error.filename2 or error.filename}: {error.strerror}"
    return str(error)


def say(text: str, nl: bool = True, err: bool = False) -> None:
    click.echo(printable(text), nl=nl, err=err)


def console(stderr: bool = False) -> "Console":
    from rich.console import Console

    screen = Console(stderr=stderr, highlight=False, markup=False, emoji=False)
    if not screen.is_terminal:
        # A file or a pipe has no edge to wrap at.
        screen.width = 10_000
    return screen
