"""What docs/results.json keeps of each run, and how the page reads it."""

import json
from dataclasses import astuple

from dgsweep.analysis.table import ScoreCell


def recorded(report, run):
    """A finished run's command, hardware, answer and tables, as plain values."""
    study = report.selected.study
    keys = {key for t in study.manifest.trials for key in (*t.stages, *t.left_out_stages)}
    runtimes = (study.record(key).metadata["runtime"] for key in keys)
    hardware = {"{device}, {precision}".format(**runtime) for runtime in runtimes}
    tables = {table.key: table for table in report.tables}
    return {
        "command": [run.sweep, *run.settings],
        "hardware": " and ".join(sorted(hardware)),
        "answer": [report.answer.headline, *report.answer.details],
        "tables": {
            key: [tables[key].header, *(list(map(_plain, row)) for row in tables[key].rows)]
            for key in run.tables
        },
    }


def as_json(results):
    # A line a run keeps the file small, and its changes apart.
    lines = (f'"{name}": {json.dumps(results[name])}' for name in sorted(results))
    return "{\n" + ",\n".join(lines) + "\n}\n"


def rows(run, key):
    """The rows of a recorded table, each a dictionary from column to cell."""
    header, *lines = run["tables"][key]
    return [dict(zip(header, map(_cell, line), strict=True)) for line in lines]


def by_method(run, key):
    return {row["method"]: row for row in rows(run, key)}


def _plain(cell):
    return str(cell) if isinstance(cell, str) else astuple(cell)


def _cell(plain):
    return plain if isinstance(plain, str) else ScoreCell(*plain)
