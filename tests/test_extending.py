"""The examples of docs/extending.md, run as they are printed."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from tests.helpers import dgsweep, predictions, results

PAGE = (Path(__file__).parents[1] / "docs" / "extending.md").read_text()
METHOD, NETWORK, SCRIPT = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)
[SWEEP] = re.findall(r"```yaml\n(.*?)```", PAGE, re.DOTALL)


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in {"my_method.py": METHOD, "my_network.py": NETWORK, "s.yaml": SWEEP}.items():
        Path(name).write_text(text)


def to_train():
    return json.loads(dgsweep("plan", "s.yaml", "--json").stdout)["stages_to_train"]


@pytest.mark.cluster
def test_plug_ins_reach_ray_workers_and_an_edit_undoes_just_their_stages():
    assert len(METHOD.splitlines()) < 30
    # As a script that has imported Ray already, and starts it twice.
    script = "import ray, dgsweep; dgsweep.run('s.yaml', overrides=['methods=erm'])"
    subprocess.run([sys.executable, "-c", f"{script}; dgsweep.run('s.yaml')"], check=True)
    assert len(set(predictions(Path("runs/s")).values())) == 3
    assert to_train() == 0
    Path("my_method.py").write_text(METHOD.replace("square()", "abs()"))
    assert to_train() == 2
    Path("my_network.py").write_text(NETWORK.replace("relu", "tanh"))
    assert to_train() == 3


def test_a_plug_ins_model_is_exported_and_runs_only_when_trusted():
    dgsweep(
        "run",
        "s.yaml",
        "--in-process",
        "--set=methods=[decoupling, ewc]",
        "--set=orderings={sample: 1}",
    )
    assert min(row["accuracy"] for row in results("runs/s")) > 55
    dgsweep("export", "runs/s", "--to", "model", "--method", "decoupling")
    assert to_train() == 2
    Path("my_method.py").write_text(METHOD.replace("square()", "abs()"))
    again = ("export", "runs/s", "--to", "other", "--method", "decoupling")
    assert "has changed since" in dgsweep(*again, status=2).output
    for name in ("my_method.py", "my_network.py"):
        Path(name).unlink()
    Path("a.csv").write_text("text\na superb kettle\n")
    assert "--trust-code" in dgsweep("predict", "model", "a.csv", status=2).output
    assert "a superb kettle," in dgsweep("predict", "model", "a.csv", "--trust-code").stdout


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("class Settings(ERMSettings):", "class Settings(ERMSettings)", ":11: SyntaxError"),
        ("Range(1e-4, 1)", "Span(1)", ":14: NameError"),
        ('"decoupling"', '"erm"', "which is taken"),
        ("    implementation = SpectralDecoupling\n", "", "needs an `implementation`"),
        ("float = 0.01", "float", "needs a default for `weight`"),
        (METHOD, "x = 1", "defines no method"),
    ],
    ids=range(6),
)
def test_a_faulty_plug_in_gets_a_message(old, new, message):
    Path("my_method.py").write_text(METHOD.replace(old, new))
    assert message in dgsweep("plan", "s.yaml", status=2).output


def test_the_python_example_runs():
    threads = torch.get_num_threads()
    torch.set_num_threads(3)
    exec(SCRIPT, names := {})
    assert torch.get_num_threads() == 3
    torch.set_num_threads(threads)
    assert names["labels"] == ["positive", "negative"]
    assert names["table"]["status"].to_pylist() == ["done"] * 8
