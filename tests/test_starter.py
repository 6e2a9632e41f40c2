from pathlib import Path

import pytest

from dgsweep.sweeps.sweep import load_sweep
from tests.helpers import dgsweep
from tests.launch.pretend import cluster_file
from tests.own_data import rows, save


@pytest.mark.parametrize("code", ["\x1b[31m", "\nseeds: 9 \u2028\u202e😀"])
def test_control_codes_in_the_data_stay_text(code, monkeypatch, tiny_model, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("dgsweep.starter.sweep_file.default_model", lambda _: tiny_model())
    domains = [f"{letter}{code}z" for letter in "abcde"]
    table = [[domain, text, f"{code}{label}"[-20:]] for _, domain, text, label in rows(domains, 30)]
    path = save(Path(f"my{code}.csv"), [["product", f"the{code}text", "sentiment"], *table])
    said = dgsweep("init", path).output
    sweep = load_sweep("sweep.yaml", ["train.max_tokens=16"])
    assert (sweep.suite.path, sweep.seeds) == (str(path.absolute()), (0, 1, 2))
    assert list(sweep.targets) == list(sweep.suite.domain_names()[:4])
    said += dgsweep("launch", cluster_file("ssh.yaml"), "sweep.yaml", "--dry-run").output
    said += Path("sweep.yaml").read_text()
    assert "\x1b" not in said and "\u202e" not in said
