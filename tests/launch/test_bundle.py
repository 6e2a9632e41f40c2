import os
import shutil
import subprocess
from importlib import metadata
from pathlib import Path

import pytest
import yaml

from dgsweep.errors import InputError
from dgsweep.launch.bundle import Bundle
from dgsweep.launch.packages import pinned_packages
from dgsweep.outputs import write_output
from dgsweep.sweeps.parts import load_programme
from tests.helpers import sweep_file
from tests.launch.pretend import KEYS
from tests.own_data import rows, save
from tests.test_extending import METHOD as PLUG_IN


def write(*paths):
    for path in map(Path, paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(path.name)


def sent(sweep):
    """The head's sweep file, once the user's folder is out of reach."""
    Path("packed").mkdir()
    Bundle(sweep).pack(Path("packed").absolute())
    shutil.copytree("packed", "head")
    shutil.rmtree("mine")
    return Path("head/job/sweep.yaml").absolute()


def test_the_head_finds_the_files_that_the_sweep_names():
    write("mine/a model/config.json", "mine/a model/.git/huge", "mine/v [1].txt")
    models = [{"name": "encoder", "model": name} for name in ("a model", "org/on-the-hub")]
    file = sweep_file(Path("mine"), architectures=["cnn", *models])
    here = load_programme(str(file), ["vectors=mine/v [1].txt", "train.epochs=7"])
    [there], [here] = load_programme(str(sent(here))).sweeps, here.sweeps

    assert Path(there.vectors).read_text() == "v [1].txt"
    assert there.train["epochs"] == (7,)
    assert [entry.label for entry in there.architectures] == [e.label for e in here.architectures]
    (folder,), hub = (entry.settings["model"] for entry in there.architectures[1:])
    assert [path.name for path in Path(folder).iterdir()] == ["config.json"]
    assert Path(folder).resolve().is_relative_to(Path("head/shared").resolve())
    assert hub == ("org/on-the-hub",)


def test_data_and_plug_ins_go_to_the_head():
    write("mine/shops/private.csv")
    for name in "ab":
        save(Path(f"mine/shops/{name}.txt"), [row[2:] for row in rows([name])], delimiter="\t")
    Path("mine/method.py").write_text(PLUG_IN)
    Path("mine/sweep.yaml").write_text("data: {path: shops/*.txt}\nplugins: [method.py]")
    file = sent(load_programme("mine/sweep.yaml"))
    values = yaml.safe_load(file.read_text())

    assert sorted(p.name for p in file.parent.glob(values["data"]["path"])) == ["a.txt", "b.txt"]
    assert (file.parent / values["plugins"][0]).read_text() == PLUG_IN
    assert not [*Path("head").rglob("private.csv"), *Path("head/shared").rglob("a.txt")]


def test_a_data_folder_sends_only_its_data_and_a_plug_in_takes_its_imports():
    write("mine/keys.env", "mine/runs/dgsweep-store.json", "mine/runs/rows/0afec2bf.parquet")
    write_output(Path("mine/predictions.csv"), b"text,label")
    save(Path("mine/reviews.csv"))
    write("mine/helpers/notes.md")
    Path("mine/helpers/__init__.py").write_text("WEIGHT = 2")
    Path("mine/method.py").write_text(f"import helpers\n{PLUG_IN}")
    Path("mine/sweep.yaml").write_text("data: {path: .}\nplugins: [method.py]")
    file = sent(load_programme("mine/sweep.yaml"))
    names = sorted(path.name for path in (file.parent / "files").rglob("*.*"))
    assert names == ["__init__.py", "method.py", "reviews.csv"]
    assert load_programme(str(file)).sweeps[0].suite.domain_names() == ("books", "tools", "toys")


def test_files_travel_under_a_name_made_from_their_content():
    vectors = Path("vectors.txt")
    vectors.write_text("a 1.0")
    before, sweep = vectors.stat(), load_programme("demo", ["vectors=vectors.txt"])
    first = Bundle(sweep)
    vectors.write_text("a 2.0")
    os.utime(vectors, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert Bundle(sweep).files.keys() != first.files.keys()
    with pytest.raises(InputError, match="changed while"):
        first.pack(Path.cwd())


def test_workers_get_only_the_hugging_face_key_and_get_it_intact(monkeypatch):
    for name, value in KEYS.items():
        monkeypatch.setenv(name, value)
    Bundle(load_programme("demo")).pack(Path.cwd())

    def variables(part):
        command = ["/bin/sh", "-c", f'. {part}/keys.sh; echo "$HF_TOKEN,$WANDB_API_KEY"']
        return subprocess.check_output(command, env={}, text=True).strip().split(",")

    assert variables("shared") == [KEYS["HF_TOKEN"], ""]
    assert variables("job") == ["", KEYS["WANDB_API_KEY"]]


def test_the_machines_install_the_versions_in_use_here():
    pins = pinned_packages()
    assert f"ray[default,train,tune]=={metadata.version('ray')}" in pins
    assert f"torch=={metadata.version('torch').partition('+')[0]}" in pins
    assert not [pin for pin in pins if pin.startswith(("pytest", "dgsweep"))]
