"""A finished run as plain values, and the page that all of those make."""

import re
import shlex
from dataclasses import astuple

from benchmarks.results.runs import PUBLISHED, RUNS
from dgsweep.analysis.papers.claims import CLAIMS
from dgsweep.analysis.table import ScoreCell, Table
from dgsweep.reports.markdown import escaped, markdown_table

_SECTIONS = ("scores", "gaps", "search", "ensembles", "sources")
_INTRODUCTION = """\
# Results

`python -m benchmarks.results` writes this page from `results.json`. Given
`--run NAME --vectors FILE`, it first makes or resumes that run, and records it there.
[Reading results](results-guide.md) explains the tables. Each of the papers' tables says how our
set-up differs.

FILE holds spaCy's `en_core_web_lg` word vectors in GloVe's format, and not GloVe itself."""
_OVERVIEW = """\
## Every claim's verdict

S claims are the SDA paper's, and C claims the causal paper's. A run with one seed leaves every
claim undecided. The runs of C claims have a two-layer BERT in place of BERT-base, except
`causal-base`. Each verdict has its own correction for multiple tests, so a narrow one can differ
from a table's bold type; an interval that is printed as ending at +0.0 may end just below zero.

| claim | verdict, by run |
| --- | --- |
"""
_NOT_DEFAULTS = """\
**The methods that this command sets are not at their defaults.** They have the published values,
which [cost accuracy](methods.md#how-the-defaults-were-checked)."""
_WHY_UNTESTED = {
    "S6": "its two sides ran apart, with one seed; Table II in {sda-baselines} shows both",
    "C7": "it needs the suite `amazon-full`",
}


def recorded(report, run):
    study = report.selected.study
    keys = {key for t in study.manifest.trials for key in (*t.stages, *t.left_out_stages)}
    records = list(map(study.record, keys))
    machines = {"{device}, {precision}".format(**record.metadata["runtime"]) for record in records}
    shown = _SECTIONS + run.of_the_papers
    tables = [t for section in report.sections if section.key in shown for t in section.tables]
    tables += [t for t in report.tables if t.key.startswith(("policies-", "settings-"))]
    return {
        "command": [run.sweep, *run.settings],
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
    tables = {
        name: {table["key"]: _table(table) for table in results[name]["tables"]}
        for name in RUNS
        if name in results
    }
    blocks.append(_OVERVIEW + "\n".join(_verdicts(code, tables) for code in CLAIMS))
    if "sda" in tables and "sda-baselines" in tables:
        _complete(tables["sda-baselines"]["sda-II"], tables["sda"]["sda-II"], RUNS["sda"].title)
    for name in tables:
        title, found = RUNS[name].title, results[name]
        sweep, *options = found["command"]
        lines = [f"dgsweep run {sweep}", *(f"  --set {shlex.quote(option)}" for option in options)]
        command = " \\\n".join(lines)
        blocks += [f"## {title}", f"```sh\n{command}\n```"]
        if set(options) & set(PUBLISHED):
            blocks.append(_NOT_DEFAULTS)
        blocks.append(escaped(" ".join([found["cost"], *found["answer"]])))
        blocks += map(markdown_table, tables[name].values())
    return "\n\n".join(blocks) + "\n"


def _verdicts(code, tables):
    claim, runs = f"{code}. {CLAIMS[code][0]}", {}
    for name in (name for name in tables if "claims" in tables[name]):
        for verdict in {r[2] for r in tables[name]["claims"].rows if r[0].startswith(f"{code}.")}:
            runs.setdefault(verdict, []).append(_link(name))
    found = "; ".join(f"**{verdict}** in {', '.join(runs[verdict])}" for verdict in sorted(runs))
    why = _WHY_UNTESTED.get(code, "not run yet").format_map({name: _link(name) for name in RUNS})
    return f"| {escaped(claim)} | {found or f'not tested: {why}'} |"


def _link(name):
    anchor = re.sub(r"[^\w -]", "", RUNS[name].title.lower()).replace(" ", "-")
    return f"[{name}](#{anchor})"


def _complete(table, other, title):
    """Gives `table` the rows that only `other` has scores for."""
    borrowed = [at for at, row in enumerate(table.rows) if row[-1].mean is None]
    for at in borrowed:
        table.rows[at] = other.rows[at]
    names = ", ".join(table.rows[at][0] for at in borrowed)
    table.notes.append(f"The rows {names} are from “{title}”, which has the same test rows.")


def _plain(cell):
    return str(cell) if isinstance(cell, str) else astuple(cell)


def _table(values):
    rows = [[c if isinstance(c, str) else ScoreCell(*c) for c in row] for row in values["rows"]]
    return Table(**values | {"rows": rows, "notes": list(values["notes"])})
