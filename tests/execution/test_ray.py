"""Sweeps on a real Ray, started by the command itself."""

import contextlib
import ipaddress
import json
import os
import re
import signal
import socket

import numpy as np
import psutil
import pytest

from dgsweep.execution.descendants import is_alive
from dgsweep.store.store import Store
from tests.helpers import SLOT, dgsweep, finish, predictions, run, start, sweep_file, wait_until

SWEEP = {
    "architectures": [{"name": "cnn", "filters": 4}, {"name": "lstm", "hidden": 4}],
    "methods": ["init", "ewc", "hat"],
    "orderings": [["books", "dvd", "electronics"], "anti-curriculum"],
    "seeds": 2,
    "train": {"epochs": 6, "lr": 0.02},
}
# Loaded by every Python process that Ray starts. It notes what the trainers are really handed.
SPY = """
import json, os, sys

def note(**facts):
    with open(os.environ["SPY_LOG"], "a") as log:
        log.write(json.dumps(facts | {"pid": os.getpid()}) + "\\n")

def mapping_of(array):
    for line in open("/proc/self/maps"):
        low, high = (int(end, 16) for end in line.split()[0].split("-"))
        if low <= array.ctypes.data < high:
            return line

def spy_on(module):
    original = module.train_stack
    def train_stack(job, *arguments, **options):
        import ray.train
        note(world_size=ray.train.get_context().get_world_size(),
             memory=[mapping_of(job.train.texts.values), mapping_of(job.vectors)])
        return original(job, *arguments, **options)
    module.train_stack = train_stack
    module.spied_on = True

def hook(event, arguments):
    if event == "socket.connect" and isinstance(arguments[1], tuple):
        note(connects_to=arguments[1][0])
    elif event == "socket.getaddrinfo" and arguments[0]:
        note(connects_to=str(arguments[0]))
    elif event == "open":
        module = sys.modules.get("dgsweep.execution.train")
        if hasattr(module, "train_stack") and not hasattr(module, "spied_on"):
            spy_on(module)

sys.addaudithook(hook)
"""


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    run(folder, **SWEEP)
    return predictions(folder / "out")


class Running:
    def __init__(self, folder, *options, sweep=SWEEP, **popen):
        self.out = folder / "out"
        self._known = self.records()
        self.process = start(
            "run", sweep_file(folder, **sweep), "--out", self.out, *options, **popen
        )
        self.family = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        for process in self.family:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()

    def records(self):
        return len(list(self.out.glob("records/*.parquet")))

    def wait_for_records(self, count):
        self.wait_for(lambda: self.records() >= self._known + count)

    def wait_for(self, condition):
        wait_until(condition, self.process)
        self._known = self.records()
        self.family += psutil.Process(self.process.pid).children(recursive=True)

    def named(self, title):
        found = []
        for process in self.family:
            with contextlib.suppress(psutil.Error):
                if re.search(title, " ".join(process.cmdline())):
                    found.append(process)
        return found

    def finish(self, status=0):
        return finish(self.process, status)


def test_train_workers_under_tune_read_shared_memory_and_stay_on_loopback(tmp_path, unbroken):
    (tmp_path / "site").mkdir()
    (tmp_path / "site/sitecustomize.py").write_text(SPY)
    (tmp_path / "trainers").mkdir()
    (tmp_path / "trainers/__init__.py").write_text("raise ImportError('a folder of the user')")
    inherited = filter(None, [os.environ.get("PYTHONPATH")])
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join([str(tmp_path / "site"), *inherited]),
        "SPY_LOG": str(tmp_path / "log"),
    }
    with Running(tmp_path, env=environment, cwd=tmp_path) as running:
        running.wait_for_records(2)
        assert running.named(SLOT)
        assert running.named("ray::TrainController")
        workers = {process.pid for process in running.named("ray::RayTrainWorker")}
        listening = []
        for process in [psutil.Process(running.process.pid), *running.family]:
            with contextlib.suppress(psutil.Error):
                listening += [c.laddr.ip for c in process.net_connections() if c.status == "LISTEN"]
        output = running.finish()

    notes = [json.loads(line) for line in (tmp_path / "log").read_text().splitlines()]
    stacks = [note for note in notes if "memory" in note]
    assert workers & {note["pid"] for note in stacks}
    assert all(note["world_size"] == 1 for note in stacks)
    assert all("plasma" in mapping for note in stacks for mapping in note["memory"])
    contacted = {note["connects_to"] for note in notes if "connects_to" in note} - {"localhost"}
    assert listening
    for address in map(ipaddress.ip_address, {*listening, *contacted}):
        assert (getattr(address, "ipv4_mapped", None) or address).is_loopback
    before_the_table = output.partition(" in " + str(running.out))[0].splitlines()[2:-1]
    assert all(" stages, ETA " in line for line in before_the_table), output
    assert predictions(running.out) == unbroken


@pytest.mark.cluster
def test_kills_and_interrupts_change_no_result(tmp_path, unbroken):
    with Running(tmp_path) as running:
        running.wait_for_records(3)
        running.process.kill()
    with Running(tmp_path) as running:
        running.wait_for_records(3)
        os.killpg(running.process.pid, signal.SIGINT)
        assert "Traceback" not in running.finish(status=130)
        wait_until(lambda: not running.named("ray::RayTrainWorker"))
    # The one stack that runs takes every byte that Ray has, and its worker must start even so.
    small = os.environ | {"RAY_OVERRIDE_RESOURCES": '{"memory": 1000000000}'}
    with Running(tmp_path, env=small) as running:
        running.wait_for_records(2)
        running.process.terminate()
        output = running.finish(status=143)
        assert output.endswith("Interrupted. The same command carries on from here.\n")
        assert "SIGTERM" not in output
        wait_until(lambda: not any(map(is_alive, running.family)))
    assert "pending" in dgsweep("status", running.out, status=1).stdout
    with Running(tmp_path, "--set", "resources.slots=1") as running:
        for title in ("ray::RayTrainWorker", SLOT):
            running.wait_for_records(4)
            running.named(title)[0].kill()
        assert running.finish().count("A worker was lost") == 2
    assert predictions(running.out) == unbroken


@pytest.mark.cluster
def test_a_reserved_gpu_that_torch_cannot_use_stops_the_run(tmp_path):
    listed = {"RAY_OVERRIDE_RESOURCES": '{"GPU": 1}', "CUDA_VISIBLE_DEVICES": "99"}
    with Running(tmp_path, "--set", "resources.slots=1", env=os.environ | listed) as running:
        output = running.finish(status=1)
    assert "cannot use the GPU" in output.splitlines()[-1]
    assert not running.records()
    assert not Store(running.out).failures()


def test_a_dead_address_is_refused_at_once(tmp_path):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        result = dgsweep(
            "run", sweep_file(tmp_path), "--out", tmp_path, "--address", address, status=2
        )
    assert f"nothing answers at {address}" in result.stderr


@pytest.mark.cluster
def test_two_workers_match_one_beside_small_stacks_and_resume_mid_stage(tmp_path, tiny_model):
    encoder = {"name": "encoder", "model": tiny_model(), "dropout": 0}
    sweep = {
        "architectures": [{"name": "cnn", "filters": 4}, encoder],
        "methods": ["coral", "ewc"],
        "train": {
            "epochs": 8,
            "lr": 0.001,
            "max_tokens": 32,
            "batch_size": 7,
            "precision": "float64",
        },
        "resources": {"workers": 2, "checkpoint_seconds": 0},
    }
    run(tmp_path, out="one", **sweep)
    alone = Store(tmp_path / "one")
    long_stage = next(
        t for t in alone.read_manifest()[0].trials if t.architecture == "encoder"
    ).stages[0]
    with Running(tmp_path, sweep=sweep) as running:
        running.wait_for(running.out.joinpath("checkpoints", f"{long_stage}.safetensors").exists)
        running.named("ray::RayTrainWorker")[-1].kill()
        running.finish()
    together = Store(running.out)
    assert together.read_record(long_stage).metadata["runtime"]["workers"] == "2"
    assert together.read_record(long_stage).metadata["diagnostics"]["resumed_at_step"] > 0
    assert not together.checkpoints.present()
    for key in predictions(tmp_path / "one"):
        found, expected = (
            store.read_record(key).probabilities["final"] for store in (together, alone)
        )
        np.testing.assert_allclose(found, expected, atol=1e-6)
