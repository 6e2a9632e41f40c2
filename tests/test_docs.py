"""The manual's examples and links work."""

import json
import re
import shlex
from pathlib import Path

import pytest

from benchmarks.results.page import BLOCKS, refreshed
from benchmarks.results.runs import RUNS
from dgsweep.analysis.selection import RULES
from dgsweep.sweeps import own_defaults
from dgsweep.sweeps.pairings import pairings
from dgsweep.sweeps.sweep import load_sweep
from dgsweep_trainers.catalog import ARCHITECTURES, METHODS
from dgsweep_trainers.metrics import METRICS
from dgsweep_trainers.settings import TrainSettings
from tests import own_data
from tests.helpers import dgsweep

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]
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


def blocks(page, kind):
    return re.findall(rf"```{kind}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def follow(block):
    for line in block.splitlines():
        program, *arguments = shlex.split(line, comments=True)
        assert program == "dgsweep"
        dgsweep(*arguments, *["--in-process"] * (arguments[0] == "run"))


@pytest.fixture
def reviews(tmp_path, monkeypatch, tiny_model):
    """A user's folder, and a default encoder that needs no download."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(own_defaults, "ENGLISH", tiny_model())
    own_data.save(Path("new.csv"), [["review"], ["this is great"], ["this is awful"]])
    return own_data.save(Path("reviews.csv"), [own_data.HEADER, *own_data.rows(each=30)])


def test_the_readmes_steps_for_own_data(reviews):
    [steps] = [block for block in blocks("README.md", "sh") if "dgsweep init" in block]
    follow(steps)
    assert Path("labelled.csv").read_text().splitlines()[1].startswith("this is great,good,")


def test_the_pages_on_own_data_and_export(reviews):
    follow(blocks("docs/own-data.md", "sh")[0])
    # The page's pipeline needs an encoder, and on so little text tfidf wins.
    follow(blocks("docs/export.md", "sh")[0].replace("--to model", "--to model --method erm"))
    [script] = blocks("docs/export.md", "python")
    imports, _, call = script.strip().rpartition("\n")
    names = {}
    exec(imports, names)
    assert eval(call, names)[0]["label"] in own_data.CUES


def test_the_sweep_file_for_own_data(reviews):
    stars = {"bad": 1, "fine": 3, "good": 5}
    rows = [[d, "A title", text, stars[label], n] for n, d, text, label in own_data.rows()]
    own_data.save(reviews, [["product", "title", "body", "stars", "customer"], *rows])
    Path("sweep.yaml").write_text(blocks("docs/own-data.md", "yaml")[0])
    assert "`labels` has no class for '3'" in dgsweep("data", "sweep.yaml").stdout


def test_the_first_sweep_file_runs(tmp_path):
    (tmp_path / "s.yaml").write_text(blocks("docs/sweep-file.md", "yaml")[0])
    smaller = ("--set=data.reviews=40", "--set=train.epochs=1", "--set=vectors=random-10")
    dgsweep("run", tmp_path / "s.yaml", "--out", tmp_path / "out", "--in-process", *smaller)


@every_page
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


def test_every_component_and_setting_is_documented():
    text = "\n".join(page.read_text() for page in PAGES if page.name != "CONTRIBUTING.md")
    kinds = [*ARCHITECTURES.values(), *METHODS.values()]
    names = {kind.name for kind in kinds}.union(*(k.model_fields for k in [*kinds, TrainSettings]))
    names |= {*METRICS, *RULES}
    assert [name for name in sorted(names) if f"`{name}`" not in text] == []


def test_the_readme_is_short_and_lists_every_page():
    text = (ROOT / "README.md").read_text()
    assert len(text.splitlines()) < 100
    assert [page.name for page in PAGES[1:] if f"({page.relative_to(ROOT)})" not in text] == []


def test_the_contributors_page_names_real_files():
    text = (ROOT / "CONTRIBUTING.md").read_text()
    to_write = re.findall(r"new file,\s+`(.*?)`", text)
    paths = re.findall(r"`((?:orchestrator|trainers|tests)/[\w/.]+)`", text)
    needed = [Path(path).parent if path in to_write else path for path in paths]
    assert [path for path in needed if not (ROOT / path).exists()] == []


def test_the_architecture_page_matches_the_tree():
    text = (ROOT / "docs" / "architecture.md").read_text()
    packages = [ROOT / "orchestrator" / "dgsweep", ROOT / "trainers" / "dgsweep_trainers"]
    folders = {
        str(file.parent.relative_to(package))
        for package in packages
        for file in package.glob("*/**/__init__.py")
    }
    assert [name for name in sorted(folders) if f"`{name}`" not in text] == []
    first_cells = " ".join(re.findall(r"^\| (`[a-z].*?) \|", text, re.MULTILINE))
    paths = re.findall(r"`(.*?)`", first_cells) + re.findall(r"`([\w/]+/[\w.]+)`", text)
    assert [p for p in paths if not any((top / p).exists() for top in [ROOT, *packages])] == []


def test_the_results_page_is_what_its_command_writes():
    results = json.loads((ROOT / "docs" / "results.json").read_text())
    page = (ROOT / "docs" / "results.md").read_text()
    assert page == refreshed(page, results)
    assert sorted(re.findall(r"<!-- (\w+) -->", page)) == sorted(BLOCKS)
    assert len(page.splitlines()) < 450
    asked = {name: ([run.sweep, *run.settings], run.tables) for name, run in RUNS.items()}
    assert {name: (run["command"], list(run["tables"])) for name, run in results.items()} == asked


@pytest.mark.parametrize("name", RUNS)
def test_every_published_run_is_a_sound_sweep(name):
    sweep, overrides, _ = RUNS[name]
    assert all(pair.candidates() for pair in pairings(load_sweep(sweep, overrides)))
