"""Reports as GitHub-flavoured Markdown."""

import re
from collections.abc import Sequence

from dgsweep.analysis.report import Outline
from dgsweep.analysis.table import ScoreCell, Table
from dgsweep.wording import printable


def markdown(report: Outline) -> str:
    blocks = [f"# {escaped(report.title)}", f"**{escaped(report.answer.headline)}**"]
    blocks.append("\n".join(f"- {escaped(line)}" for line in (*report.answer.details, report.data)))
    for section in report.sections:
        blocks += [f"## {section.title}", *map(markdown_table, section.tables)]
    return "\n\n".join(blocks) + "\n"


def markdown_table(table: Table) -> str:
    rule = (
        "|" + " --- |" * table.text_columns + " ---: |" * (len(table.header) - table.text_columns)
    )
    lines: list[Sequence[ScoreCell | str]] = [table.header, *table.rows]
    header, *rows = (f"| {' | '.join(map(_cell, line))} |" for line in lines)
    notes = escaped(" ".join(table.notes))
    return "\n".join([f"### {escaped(table.title)}", "", header, rule, *rows, "", notes])


def _cell(cell: ScoreCell | str) -> str:
    if isinstance(cell, ScoreCell) and cell.bold:
        return f"**{cell.figure}**{cell.detail} {escaped(cell.aside)}".strip()
    return escaped(str(cell))


def escaped(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&~$])", r"\\\1", printable(" ".join(text.split())))
