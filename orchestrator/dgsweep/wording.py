"""Phrases that several messages share."""

import json
import re
import shlex
from collections.abc import Sequence
from pathlib import Path

# Control codes apart from tabs and line ends, and the marks that reverse the direction of text.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Spells out, as Python does, the characters that would act on a terminal or a document."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def shown_name(name: str) -> str:
    """Reports are passed around, so they name a file without saying where it lies."""
    return Path(name).name if Path(name).is_absolute() else name


def listed(items: Sequence[object], most: int) -> str:
    return ", ".join(map(str, items[:most])) + (", …" if len(items) > most else "")


def setting_option(key: str, value: str) -> str:
    """The --set that gives a key of `data` this value, ready to paste into a shell."""
    is_word = value.lower() in ("null", "true", "false")
    is_plain = re.fullmatch(r"\w[\w ./-]*", value) and not is_word
    return "--set " + shlex.quote(f"data.{key}={value if is_plain else json.dumps(value)}")
