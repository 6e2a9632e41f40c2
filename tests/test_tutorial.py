"""docs/tutorial.md is followed as printed, and its commands print what it shows."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from tests.helpers import dgsweep

PAGE = (Path(__file__).parents[1] / "docs" / "tutorial.md").read_text()
DECIMAL = re.compile(r"[−+]?\d+\.\d+")
OMITTED = "..."


def output_of(command):
    if not command.startswith("dgsweep "):
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        return subprocess.check_output(
            command, shell=True, text=True, env=os.environ | {"PATH": path}
        )
    _, *arguments = shlex.split(command)
    if arguments[0] == "run":
        # Ray changes no number, but a GPU would.
        arguments += ["--in-process", "--set=resources.gpus=0"]
    return dgsweep(*arguments).output


def words(line):
    """Returns the line without what rounding can change: scores, stars and column widths."""
    return re.sub(r"[*<─]|\d+%", "", DECIMAL.sub("#", line)).split()


def scores(line):
    return [float(number.replace("−", "-")) for number in DECIMAL.findall(line)]


def assert_shown(shown, output):
    lines, may_skip = iter(output.strip().splitlines()), False
    for expected in shown.splitlines():
        if expected != OMITTED:
            found = next((at for at in lines if not may_skip or words(at) == words(expected)), "?")
            assert words(found) == words(expected), output
            # Another CPU's rounding may turn a few of a target's 400 rows.
            assert scores(found) == pytest.approx(scores(expected), abs=0.5), output
        may_skip = expected == OMITTED
    assert may_skip or not list(lines), output


def test_the_tutorial_prints_what_it_shows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for kind, block in re.findall(r"```(\w+)\n(.*?)```", PAGE, re.DOTALL):
        if kind == "yaml":
            Path("sweep.yaml").write_text(block)
        elif kind == "sh":
            output_of(block)
        else:
            for step in re.split(r"^\$ ", block, flags=re.MULTILINE)[1:]:
                command, _, shown = step.partition("\n")
                assert_shown(shown, output_of(command))
    assert Path("report/report.html").exists()
