"""Errors that users can act on. The command prints them without a traceback."""

import difflib
from collections.abc import Iterable

from dgsweep.wording import listed
from dgsweep_trainers.redaction import masked as masked


class DgsweepError(Exception):
    exit_status = 1


class InputError(DgsweepError):
    """The sweep, the data or the command line is at fault."""

    exit_status = 2


class SettingError(InputError):
    """An input error about one place in the sweep, given as keys and list positions."""

    def __init__(self, path: Iterable[str | int], message: str) -> None:
        super().__init__(message)
        self.path = tuple(path)


def unknown(kind: str, name: object, valid: Iterable[str]) -> str:
    """Says that a name is unknown, which valid one is nearest, and what the others are."""
    options = list(valid)
    if not options:
        return f"unknown {kind} {name!r}; there are none here"
    nearest = difflib.get_close_matches(str(name).lower(), options, n=1, cutoff=0.4)
    hint = f"; did you mean {nearest[0]!r}?" if nearest else "."
    return f"unknown {kind} {name!r}{hint} Valid: {listed(options, 40)}"


def choose(kind: str, name: object, valid: Iterable[str], path: Iterable[str | int]) -> str:
    """The valid name that `name` is, apart from letter case and padding."""
    options = list(valid)
    if name in options:
        return str(name)
    for option in options:
        if option.casefold() == str(name).strip().casefold():
            return option
    raise SettingError(path, unknown(kind, name, options))
