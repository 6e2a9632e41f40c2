"""docs/plugin-reference.md describes the real classes, and its example works as printed."""

import inspect
import re
from pathlib import Path

import pytest

from dgsweep_trainers import plugin
from tests.helpers import dgsweep, results, study_of

PAGE = (Path(__file__).parents[1] / "docs" / "plugin-reference.md").read_text()
SECTIONS = dict(re.findall(r"^## `(\w+)`\n(.*?)(?=^## |\Z)", PAGE, re.DOTALL | re.MULTILINE))
every_class = pytest.mark.parametrize("name", plugin.__all__)


def members_of(kind):
    return {*dir(kind), *(name for base in kind.__mro__ for name in inspect.get_annotations(base))}


def test_the_page_has_a_section_for_each_class():
    assert sorted(SECTIONS) == sorted(plugin.__all__)


@every_class
def test_every_new_public_member_is_mentioned(name):
    kind = getattr(plugin, name)
    members = members_of(kind) - members_of(kind.__base__)
    mentioned = set(re.findall(r"`(\w+)", SECTIONS[name]))
    assert {member for member in members if not member.startswith("_")} <= mentioned


@every_class
def test_the_tables_name_real_members_with_their_arguments(name):
    kind = getattr(plugin, name)
    first_cells = " ".join(re.findall(r"^\| (`.*?) \|", SECTIONS[name], re.MULTILINE))
    assigned = re.findall(r"self\.(\w+)(?::.*)? = ", inspect.getsource(kind))
    for member, arguments in re.findall(r"`(\w+)(\(.*?\))?`", first_cells):
        assert member in {*members_of(kind), *assigned}
        if arguments:
            real = inspect.signature(getattr(kind, member)).parameters
            assert re.findall(r"\w+", arguments) == [each for each in real if each != "self"]


def test_the_sequential_example_carries_its_state_and_is_exported(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for kind, file in {"python": "prototypes.py", "yaml": "sweep.yaml"}.items():
        [block] = re.findall(rf"```{kind}\n(.*?)```", PAGE, re.DOTALL)
        Path(file).write_text(block)
    strengths = "--set=methods.prototypes.strength=[0, 0.1]"
    dgsweep("run", "sweep.yaml", "--in-process", "--set=train.precision=float64", strengths)
    assert min(row["accuracy"] for row in results("runs/sweep")) > 60

    study = study_of("runs/sweep")
    plain, off, on = ([*map(study.record, trial.stages)] for trial in study.manifest.trials)
    assert [stage.metadata["diagnostics"]["earlier_rows"] for stage in on] == [0, 64, 128]

    def equals_plain(chain):
        pairs = zip(chain, plain, strict=True)
        return [
            abs(a.probabilities["final"] - b.probabilities["final"]).max() < 1e-5 for a, b in pairs
        ]

    assert equals_plain(off) == [True, True, True]
    assert equals_plain(on) == [True, False, False]

    dgsweep("export", "runs/sweep", "--to", "model", "--method", "prototypes")
    Path("new.csv").write_text("text\na superb kettle\n")
    assert "a superb kettle," in dgsweep("predict", "model", "new.csv", "--trust-code").stdout
