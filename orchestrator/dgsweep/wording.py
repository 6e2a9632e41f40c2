"""Phrases that several messages share."""

from pathlib import Path


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def shown_name(name: str) -> str:
    """Reports are passed around, so they name a file without saying where it lies."""
    return Path(name).name if Path(name).is_absolute() else name
