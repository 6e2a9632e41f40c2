"""Phrases that several messages share."""

import json
import re
import shlex
from collections.abc import Sequence
from pathlib import Path


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def shown_name(name: str) -> str:
    """Reports are passed around, so they name a file without saying where it lies."""
    return Path(name).name if Path(name).is_absolute() else name


def listed(items: Sequence[object], most: int) -> str:
    return ", ".join(map(str, items[:most])) + ", …" * (len(items) > most)


def setting_option(key: str, value: str) -> str:
    """The --set that gives a key of `data` this value, ready to paste into a shell."""
    is_word = value.lower() in ("null", "true", "false")
    is_plain = re.fullmatch(r"\w[\w ./-]*", value) and not is_word
    return "--set " + shlex.quote(f"data.{key}={value if is_plain else json.dumps(value)}")
