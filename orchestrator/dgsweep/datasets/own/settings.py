"""What a sweep may say about its own data."""

from pydantic import ConfigDict, Field

from dgsweep.datasets.own.columns import Column
from dgsweep.datasets.own.sheets import Form

# As `domain`: each file is one, whatever its columns are called.
BY_FILE = "file"


class DataSettings(Form):
    # A label or a domain such as 2024 is a name, though YAML reads a number.
    model_config = ConfigDict(coerce_numbers_to_str=True)

    path: str
    text: Column | tuple[Column, ...] | None = None
    label: Column | None = None
    domain: Column | None = None
    group: Column | None = None
    # Renames labels. Rows whose label it lacks, or maps to nothing, are left out.
    labels: dict[str, str | bool | None] | None = None
    # Values that stand for no label.
    unlabelled: str | tuple[str, ...] | None = None
    # Domains to leave out.
    exclude: str | tuple[str, ...] = ()
    # The most labelled rows, and the most unlabelled ones, to take from each domain.
    max_rows: int | None = Field(None, ge=10)


def as_tuple(value: object) -> tuple:
    if value is None:
        return ()
    return value if isinstance(value, tuple) else (value,)
