"""Threads, signals, and what the Python API leaves of its caller's process."""

import ctypes
import errno
import faulthandler
import json
import logging
import os
import signal
import sys

import psutil
import pytest
import torch
import transformers

import dgsweep as api
from dgsweep.execution import cluster, in_process, train
from dgsweep.execution.demand import Capacity, Machine
from dgsweep.execution.descendants import is_alive
from dgsweep.planning.stacks import Stack
from dgsweep.store.store import Store
from dgsweep.sweeps.sweep import Resources
from dgsweep_trainers.devices import process
from tests.helpers import TINY, dgsweep, planned, run, study_of, sweep_file


@pytest.fixture
def encoder(tiny_model):
    architectures = [{"name": "encoder", "model": tiny_model()}]
    train = {"max_tokens": 16, "epochs": 1}
    return {"architectures": architectures, "methods": ["erm"], "train": train}


def test_omp_num_threads_limits_a_run_and_the_tokenizers(tmp_path, encoder, monkeypatch):
    monkeypatch.setattr(in_process, "allotted_cpus", lambda: 4)
    monkeypatch.delenv("RAYON_NUM_THREADS", raising=False)
    run(tmp_path, **encoder)
    study = study_of(tmp_path / "out")
    assert study.record(study.manifest.trials[0].stages[0]).metadata["runtime"]["threads"] == "1"
    assert os.environ["RAYON_NUM_THREADS"] == "1"


@pytest.mark.parametrize(
    ("limit", "job", "cpus", "threads"),
    [
        ("", None, None, 8),
        ("3,1", None, None, 3),
        ("2", None, 4, 2),
        ("0", None, None, 8),
        # Ray gives a job that 1, which is not the user's.
        ("1", {}, None, 8),
        ("2", {"OMP_NUM_THREADS": "2"}, None, 2),
    ],
)
def test_omp_num_threads_limits_each_worker(
    tmp_path, encoder, monkeypatch, limit, job, cpus, threads
):
    plan = planned(tmp_path, **encoder)
    monkeypatch.setenv("OMP_NUM_THREADS", limit)
    if job is not None:
        submitted = json.dumps({"runtime_env": {"env_vars": job}})
        monkeypatch.setenv("RAY_JOB_CONFIG_JSON_ENV_VAR", submitted)
    capacity = Capacity([Machine(8, 0, 2**36)], Resources(cpus=cpus), plan, one_at_a_time=False)
    assert capacity.demand(Stack(tuple(plan.stages.values()))).threads == threads


def settings():
    loggers = ("ray", "ray.tune", "ray.train", "transformers")
    return {
        "threads": torch.get_num_threads(),
        "flushes denormals": sys.float_info.min / 2 == 0,
        "random": torch.get_rng_state().tolist(),
        "environment": dict(os.environ),
        "signals": [signal.getsignal(n) for n in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)],
        "fault handler": faulthandler.is_enabled(),
        "levels": [logging.getLogger(name).level for name in loggers],
        "bars": transformers.logging.is_progress_bar_enabled(),
    }


@pytest.mark.parametrize("flushes", [False, True])
def test_the_api_leaves_the_process_as_it_was(tmp_path, encoder, monkeypatch, flushes):
    tuned, libc = [], ctypes.CDLL(None)
    libc.mallopt = lambda *setting: tuned.append(setting)
    monkeypatch.setattr(process, "_glibc", lambda: libc)
    monkeypatch.delenv("RAYON_NUM_THREADS", raising=False)
    transformers.logging.set_verbosity_warning()
    transformers.logging.enable_progress_bar()
    torch.set_flush_denormal(flushes)
    before = settings()
    api.run(TINY | encoder, tmp_path / "out", in_process=True)
    assert settings() == before
    if flushes:
        api.export(tmp_path / "out", tmp_path / "model")
        api.load(tmp_path / "model").predict(["good"])
        assert settings() == before
    assert not tuned


def test_a_private_ray_leaves_no_setting_and_no_process():
    import ray.train
    import ray.tune

    before, others = settings(), set(psutil.Process().children(recursive=True))
    with cluster.connected("local", print, table_bytes=10**9):
        assert ray.cluster_resources()["object_store_memory"] > 10**9
        assert settings()["signals"] == before["signals"]
        started = set(psutil.Process().children(recursive=True)) - others
    assert settings() == before
    assert started
    assert not any(map(is_alive, started))


def test_a_ray_that_does_not_start_is_tried_again_and_then_an_error(tmp_path, monkeypatch):
    attempts = []

    def too_slow(*_, **__):
        attempts.append(1)
        raise Exception("The current node timed out during startup.")

    monkeypatch.setattr("ray.init", too_slow)
    result = dgsweep("run", sweep_file(tmp_path), "--out", tmp_path / "out", status=1)
    assert "Error: Ray did not start: The current node timed out" in result.stderr
    assert len(attempts) == 3


@pytest.fixture
def as_in_a_shell():
    """The signals are neither ignored, as under nohup, nor able to end the tests."""

    def unhandled(number, _):
        raise AssertionError(f"{signal.Signals(number).name} would have ended the process")

    before = {n: signal.signal(n, unhandled) for n in (signal.SIGTERM, signal.SIGHUP)}
    yield
    for number, handler in before.items():
        signal.signal(number, handler)


@pytest.mark.parametrize(("number", "status"), [(signal.SIGTERM, 143), (signal.SIGHUP, 129)])
def test_a_signal_during_a_write_leaves_no_partial_file(
    tmp_path, monkeypatch, as_in_a_shell, number, status
):
    expected, unlink = run(tmp_path, out="calm"), os.unlink

    def signalled_again(*arguments, **options):
        signal.raise_signal(number)
        unlink(*arguments, **options)

    def signalled(*_):
        patch.setattr(os, "unlink", signalled_again)
        signal.raise_signal(number)

    def write_record(*arguments, write=Store.write_record):
        patch.setattr(os, "fsync", signalled)
        write(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(Store, "write_record", write_record)
        arguments = (sweep_file(tmp_path), "--out", tmp_path / "out", "--in-process")
        assert "Interrupted" in dgsweep("run", *arguments, status=status).stderr
    assert not list(tmp_path.rglob("*.partial"))
    assert run(tmp_path) == expected


def test_under_nohup_a_closed_terminal_stops_nothing(tmp_path, monkeypatch, as_in_a_shell):
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    original = train.train_stack
    monkeypatch.setattr(
        train, "train_stack", lambda *given: signal.raise_signal(signal.SIGHUP) or original(*given)
    )
    assert {row["status"] for row in run(tmp_path)} == {"done"}


def test_an_error_of_the_system_names_its_file(tmp_path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device", "/disk/plan.parquet")

    monkeypatch.setattr(Store, "write_manifest", full)
    result = dgsweep(
        "run", sweep_file(tmp_path), "--out", tmp_path / "out", "--in-process", status=1
    )
    assert result.stderr.endswith("Error: /disk/plan.parquet: No space left on device\n")
