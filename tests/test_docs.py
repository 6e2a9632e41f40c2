"""The manual's examples and links work."""

import json
import re
import shlex
from pathlib import Path

import pytest

from benchmarks.results.page import page as results_page
from benchmarks.results.runs import RUNS
from dgsweep.sweeps.limits import pairings
from dgsweep.sweeps.sweep import load_sweep
from dgsweep_trainers.catalog import ARCHITECTURES, METHODS
from dgsweep_trainers.settings import TrainSettings
from tests.helpers import dgsweep

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def test_the_sweep_files_and_plan_commands_are_valid(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = "\n".join(page.read_text() for page in PAGES)
    sweeps = re.findall(r"```yaml\n(data:.*?)```", text, re.DOTALL)
    commands = re.findall(r"^dgsweep (plan .*)", text, re.MULTILINE)
    assert sweeps
    assert commands
    for sweep in sweeps:
        Path("sweep.yaml").write_text(sweep)
        dgsweep("plan", "sweep.yaml")
    for command in commands:
        dgsweep(*shlex.split(command, comments=True))


@every_page
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


def test_every_component_and_setting_is_documented():
    text = "\n".join(page.read_text() for page in PAGES)
    kinds = [*ARCHITECTURES.values(), *METHODS.values()]
    names = {kind.name for kind in kinds}.union(*(k.model_fields for k in [*kinds, TrainSettings]))
    assert [name for name in sorted(names) if f"`{name}`" not in text] == []


def test_the_results_page_is_what_its_command_writes():
    results = json.loads((ROOT / "docs" / "results.json").read_text())
    assert (ROOT / "docs" / "results.md").read_text() == results_page(results)


@pytest.mark.parametrize("name", RUNS)
def test_every_published_run_is_a_sound_sweep(name):
    _, sweep, overrides = RUNS[name]
    assert all(pair.candidates() for pair in pairings(load_sweep(sweep, overrides)))
