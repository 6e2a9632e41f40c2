"""Tables as GitHub-flavoured Markdown."""

import re
from collections.abc import Iterable

from dgsweep.analysis.tables import Table


def markdown(tables: Iterable[Table]) -> str:
    return "\n".join(_section(table) for table in tables)


def _section(table: Table) -> str:
    rule = "| --- |" + " ---: |" * (len(table.header) - 1)
    header, *rows = (f"| {' | '.join(map(_escaped, row))} |" for row in (table.header, *table.rows))
    notes = " ".join(map(_escaped, table.notes))
    return "\n".join([f"## {_escaped(table.title)}", "", header, rule, *rows, "", notes, ""])


def _escaped(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&~$])", r"\\\1", " ".join(text.split()))
