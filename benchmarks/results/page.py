"""A finished run as plain values, and the page that all of those make."""

import shlex
from dataclasses import astuple

from benchmarks.results.runs import RUNS
from dgsweep.analysis.table import Entry, Table
from dgsweep.reports.markdown import escaped, markdown_table

_SECTIONS = ("scores", "gaps", "search", "ensembles", "sources")
_OF_THE_PAPERS = ("claims", "papers")
_INTRODUCTION = """\
# Results

`python -m benchmarks.results` writes this page from `results.json`. Given
`--run NAME --vectors FILE`, it first makes or resumes that run, and records it there.
[Reading results](results-guide.md) explains the tables. Each of the papers' tables says how our
set-up differs.

FILE holds spaCy's `en_core_web_lg` word vectors in GloVe's format, and not GloVe itself."""


def recorded(report, beside_papers):
    study = report.evidence.study
    keys = {key for t in study.manifest.trials for key in (*t.stages, *t.left_out_stages)}
    records = list(map(study.record, keys))
    machines = {"{device}, {precision}".format(**record.about["runtime"]) for record in records}
    shown = _SECTIONS + _OF_THE_PAPERS * beside_papers
    tables = [t for section in report.sections if section.key in shown for t in section.tables]
    tables += [t for t in report.tables if t.key.startswith(("policies-", "settings-"))]
    return {
        "answer": [report.answer.headline, *report.answer.details],
        "cost": f"{len(study.manifest.trials):,} trials in {len(records):,} stages, on"
        f" {' and '.join(sorted(machines))}.",
        "tables": [
            vars(table) | {"rows": [list(map(_plain, row)) for row in table.rows]}
            for table in tables
        ],
    }


def page(results):
    blocks = [_INTRODUCTION]
    if missing := [name for name in RUNS if name not in results]:
        blocks.append(f"**Not run yet:** {', '.join(f'`{name}`' for name in missing)}.")
    for name in (name for name in RUNS if name in results):
        (title, sweep, options, _), found = RUNS[name], results[name]
        lines = [f"dgsweep run {sweep}", *(f"  --set {shlex.quote(option)}" for option in options)]
        command = " \\\n".join(lines)
        blocks += [f"## {title}", f"```sh\n{command}\n```"]
        blocks.append(escaped(" ".join([found["cost"], *found["answer"]])))
        blocks += [markdown_table(_table(table)) for table in found["tables"]]
    return "\n\n".join(blocks) + "\n"


def _plain(cell):
    return str(cell) if isinstance(cell, str) else astuple(cell)


def _table(values):
    rows = [[c if isinstance(c, str) else Entry(*c) for c in row] for row in values["rows"]]
    return Table(**values | {"rows": rows})
