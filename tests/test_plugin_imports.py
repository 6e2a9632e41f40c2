"""The user's code that a plug-in imports is part of that plug-in."""

import importlib
import json
import os
import pickle
import subprocess
import sys
from pathlib import Path

import pytest

import dgsweep as api
from dgsweep.errors import InputError
from dgsweep.sweeps.plugins import catalog_with
from dgsweep_trainers.plugin_files import Plugin
from tests.helpers import dgsweep, predictions, sweep_file

PLUGIN = """
from dgsweep_trainers.plugin import ERM, ERMSettings
{imports}

class Scaled(ERM):
    def loss(self, batch, loop):
        {late}
        return super().loss(batch, loop) * {factor}

class Settings(ERMSettings):
    name = "scaled"
    implementation = Scaled
"""
# How the plug-in reaches FACTOR, which is in the last of the files.
FORMS = {
    "module": ("import helper", "pass", "helper.FACTOR", {"helper.py": ""}),
    "late": ("", "from helper import FACTOR", "FACTOR", {"helper.py": ""}),
    "indirect": (
        "import first as f",
        "pass",
        "f.FACTOR",
        {"first.py": "from second import *", "second.py": ""},
    ),
    "package": (
        "import mine.losses",
        "pass",
        "mine.losses.FACTOR",
        {"mine/__init__.py": "", "mine/losses.py": "from .base import FACTOR", "mine/base.py": ""},
    ),
    "computed name": (
        "import importlib; found = importlib.import_module('HELPER'.lower())",
        "pass",
        "found.FACTOR",
        {"helper.py": ""},
    ),
    "by path": (
        "import pathlib, runpy; found = runpy.run_path(pathlib.Path(__file__).parent / 'a b.py')",
        "pass",
        "found['FACTOR']",
        {"a b.py": ""},
    ),
    "registry": (
        "import mine",
        "pass",
        "mine.found[0].FACTOR",
        {
            "mine/__init__.py": "import importlib, pkgutil\n"
            "names = [f'{__name__}.{each.name}' for each in pkgutil.iter_modules(__path__)]\n"
            "found = list(map(importlib.import_module, names))",
            "mine/base.py": "",
        },
    ),
    "beside a dist-info": (
        "import helper",
        "pass",
        "helper.FACTOR",
        {"mine-1.dist-info/METADATA": "", "helper.py": ""},
    ),
    "folder": ("from mine import base", "pass", "base.FACTOR", {"mine/base.py": ""}),
}


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [place for place in sys.path if place])
    sweep_file(tmp_path, plugins=["plugin.py"], methods=["scaled"])
    before = set(sys.modules)
    yield
    for name in {"helper", "first", "second", "mine", "mine.base", "mine.losses"} - before:
        sys.modules.pop(name, None)


def write(form, factor, folder=Path()):
    imports, late, expression, files = FORMS[form]
    Path("plugin.py").write_text(PLUGIN.format(imports=imports, late=late, factor=expression))
    for name, text in (files | {list(files)[-1]: f"FACTOR = {factor}"}).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
        os.utime(folder / name, (0, 0))


def train():
    dgsweep("run", "sweep.yaml", "--out", "out", "--in-process")
    return set(predictions(Path("out")).values())


def to_train():
    return json.loads(dgsweep("plan", "sweep.yaml", "--out=out", "--json").stdout)[
        "stages_to_train"
    ]


@pytest.mark.parametrize("form", FORMS)
def test_an_edit_beside_the_plug_in_trains_the_new_code(form):
    write(form, "+1")
    assert len(train()) == 1
    Path("unrelated.py").write_text("FACTOR = 0")
    assert to_train() == 0
    write(form, "-1")
    assert "has changed since" in dgsweep("export", "out", "--to", "model", status=2).stderr
    assert len(train()) == 2


@pytest.mark.parametrize("form", ["registry", "by path"])
def test_the_files_beside_it_reach_workers_and_the_exported_model(form):
    write(form, "+1")
    Path("notes.py").write_text("'private'")
    train()
    dgsweep("export", "out", "--to", "model")
    sent = pickle.dumps(catalog_with(["plugin.py"]).methods["scaled"]())
    expected = api.load("model", trust_code=True).predict(["a superb kettle"])
    for name in FORMS[form][-1]:
        Path(name).unlink()
    Path("plugin.py").unlink()
    code = (
        "import pickle, sys, dgsweep; method = pickle.load(sys.stdin.buffer)\n"
        "print(method.name, dgsweep.load('model', trust_code=True).predict(['a superb kettle']))"
    )
    done = subprocess.run([sys.executable, "-c", code], input=sent, capture_output=True)
    assert done.stdout.decode() == f"scaled {expected}\n", done.stderr
    assert not list(Path("model").rglob("notes.py"))
    assert "labelled.csv --trust-code" in Path("model/README.md").read_text()


def test_an_edit_to_a_package_elsewhere_on_the_path_is_noticed(tmp_path, monkeypatch):
    write("package", "+1", tmp_path / "library")
    monkeypatch.syspath_prepend(tmp_path / "library")
    monkeypatch.setattr("dgsweep_trainers.plugin_files._first_digests", {}, raising=False)
    train()
    write("package", "-1", tmp_path / "library")
    # This process still holds the old code, and a new one plans with the new.
    assert "Start Python again" in dgsweep("plan", "sweep.yaml", status=2).stderr
    monkeypatch.setattr("dgsweep_trainers.plugin_files._first_digests", {})
    assert to_train() == 1


def test_a_fault_in_a_file_beside_it_is_placed_there():
    write("module", "1\nFACTOR = nothing")
    assert "helper.py:2: NameError" in dgsweep("plan", "sweep.yaml", status=2).stderr
    write("module", "1\n\n)")
    assert "helper.py:3: SyntaxError" in dgsweep("plan", "sweep.yaml", status=2).stderr


def test_a_file_beside_it_does_not_hide_an_installed_package():
    Path("plugin.py").write_text(PLUGIN.format(imports="import torch", late="", factor="torch.pi"))
    sys.path.insert(0, str(Path.cwd()))
    Path("torch.py").write_text("raise SystemExit")
    assert len(train()) == 1


def test_its_modules_keep_their_names_and_their_files():
    imports = (
        "import importlib.resources, pickle, mine\n"
        "assert isinstance(pickle.loads(b'cmine\\nScale\\n)R.'), mine.Scale)\n"
        "FACTOR = float(importlib.resources.files(mine).joinpath('factor.txt').read_text())"
    )
    Path("plugin.py").write_text(PLUGIN.format(imports=imports, late="", factor="FACTOR"))
    Path("mine").mkdir()
    Path("mine/__init__.py").write_text("class Scale: pass")
    Path("mine/factor.txt").write_text("1")
    train()
    assert "none of its data files" in dgsweep("export", "out", "--to", "model", status=2).stderr
    assert not Path("model").exists()


def test_two_plug_ins_and_their_caller_each_keep_their_own_module_of_one_name():
    sys.path.insert(0, str(Path.cwd()))
    Path("helper.py").write_text("OWNER = 'caller'")
    modules = {}
    for name in ("first", "second"):
        Path(name).mkdir()
        Path(name, "helper.py").write_text(f"OWNER = {name!r}")
        Path(name, "plugin.py").write_text("def owner():\n import helper; return helper.OWNER")
        modules[name] = Plugin.read(Path(name, "plugin.py")).module()
    assert [module.owner() for module in modules.values()] == list(modules)
    assert importlib.import_module("helper").OWNER == "caller"
    assert [module.owner() for module in modules.values()] == list(modules)
    assert importlib.import_module("helper").OWNER == "caller"


def test_a_model_that_would_lack_a_file_is_not_exported():
    imports = "import importlib, os, sys; sys.path.insert(0, os.path.dirname(__file__))"
    late = "importlib.import_module('HELPER'.lower())"
    Path("plugin.py").write_text(PLUGIN.format(imports=imports, late=late, factor=1))
    Path("helper.py").touch()
    train()
    del sys.modules["helper"]
    assert "helper.py by a computed" in dgsweep("export", "out", "--to", "model", status=2).stderr


def test_a_model_of_format_1_whose_plug_in_needs_rows_to_be_built_loads():
    write("module", "+1")
    train()
    dgsweep("export", "out", "--to", "model")
    expected = api.load("model", trust_code=True).probabilities(["a superb kettle"])
    plugin, metadata = Path("model/plugins/0/plugin.py"), Path("model/dgsweep.json")
    start = "    def __init__(self, job): super().__init__(job); 1 / len(job.train)\n"
    plugin.write_text(plugin.read_text().replace("    def loss", start + "    def loss"))
    with pytest.raises(InputError, match="without its training data"):
        api.load("model", trust_code=True)
    metadata.write_text(json.dumps(json.loads(metadata.read_text()) | {"format": 1}))
    found = api.load("model", trust_code=True).probabilities(["a superb kettle"])
    assert found.tolist() == expected.tolist()
