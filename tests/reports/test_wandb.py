"""Offline runs are read back with W&B's own reader. Online, a loopback server stands in."""

import http.server
import json
import os
import shutil
import subprocess
import sys
import threading
from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest

from dgsweep.analysis.report import Report
from dgsweep.reports.wandb import publisher
from dgsweep.reports.wandb.destination import Destination
from dgsweep.reports.wandb.runs import planned_runs
from dgsweep.store.manifest import Wandb
from dgsweep.store.store import Store
from tests.analysis.made_up import MadeUp, cells
from tests.helpers import dgsweep, results, run, study_of, sweep_file, wait_until


@pytest.fixture(autouse=True)
def server(monkeypatch, tmp_path):
    """Every test points W&B at a server that notes requests and refuses them with a 429."""
    requests = []

    class Busy(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            requests.append(self.path)
            # In an outage, the connection closes without an answer.
            if not self.path.startswith("/outage"):
                self.send_error(429)

        do_GET = do_POST

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Busy) as busy:
        threading.Thread(target=busy.serve_forever, args=[0.01]).start()
        monkeypatch.delenv("WANDB_MODE")
        monkeypatch.setenv("WANDB_BASE_URL", f"http://127.0.0.1:{busy.server_port}")
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        monkeypatch.setenv("NETRC", str(tmp_path / "no-netrc"))
        monkeypatch.setenv("WANDB_CONFIG_DIR", str(tmp_path / "config"))
        yield requests
        busy.shutdown()


def offline_folders(out):
    return sorted((out / "wandb").glob("offline-run-*"))


def read_back(out):
    command = [sys.executable, "-P", "-m", "wandb", "leet", "summary"]
    # The reader has telemetry of its own.
    quiet = os.environ | {"WANDB_ERROR_REPORTING": "false", "WANDB_MODE": "offline"}
    return [
        json.loads(subprocess.check_output([*command, folder], env=quiet))
        for folder in offline_folders(out)
    ]


def test_offline_runs_hold_the_reports_numbers_and_nothing_is_sent(tmp_path, server, monkeypatch):
    monkeypatch.setenv("WANDB_API_KEY", "k" * 40)
    run(tmp_path, seeds=2)
    out = tmp_path / "out"
    report, runs = Report(study_of(str(out))), read_back(out)
    [summary] = [each for each in runs if "answer" in each["summary"]]
    assert summary["summary"]["answer"].startswith(report.answer.headline)
    for each in (each for each in runs if each is not summary):
        cell = cells(report, "targets-1-source")[each["config"]["label"], each["config"]["target"]]
        found = [each["summary"][name] for name in ("accuracy", "accuracy_sd", "seeds")]
        assert found == pytest.approx([cell.mean, cell.spread, 2])
    assert len(runs) == 3
    for table in report.tables:
        [path] = (out / "wandb").glob(f"offline-run-*/files/media/table/tables/{table.key}_*")
        assert json.loads(path.read_text())["data"] == [list(map(str, row)) for row in table.rows]
    assert list((out / "wandb").glob("offline-run-*/files/media/images/figures/methods_*.png"))

    before = offline_folders(out)
    assert "3 runs are up to date" in dgsweep("publish", out).stdout
    assert offline_folders(out) == before
    run(tmp_path, seeds=1, methods=["ewc"], wandb={"runs": "trial"})
    runs = read_back(out)
    assert len(runs) == 3
    [trial] = [each for each in runs if "seed" in each["config"]]
    assert (trial["summary"]["accuracy"], trial["summary"]["stage"]) == (
        results(out)[0]["accuracy"],
        3,
    )
    assert not server


def test_cells_are_published_while_the_sweep_runs(tmp_path, monkeypatch):
    monkeypatch.setattr(publisher, "SECONDS_BETWEEN_PASSES", 0.1)
    store = MadeUp(tmp_path)
    store.add("kitchen", "combined", 80)
    store.add("dvd", "combined", None)
    with publisher.Publisher(store.store, Destination.choose(store.store)):
        store.report()
        # Offline, the ledger lists a few runs only when the pass that sent them is over.
        ledgers = partial(tmp_path.glob, "published/*.json")
        wait_until(lambda: any(json.loads(path.read_bytes())["runs"] for path in ledgers()))
        assert len(offline_folders(tmp_path)) == 1


@pytest.mark.parametrize("trouble", ["no key", "429", "outage"])
def test_trouble_with_wandb_fails_no_sweep(tmp_path, server, monkeypatch, trouble):
    def finish_once_refused(self, finish=publisher.Publisher.finish):
        wait_until(lambda: server)
        return finish(self)

    monkeypatch.setitem(publisher.SECONDS_OF_SILENCE, "online", 3600 if trouble == "no key" else 1)
    if trouble != "no key":
        monkeypatch.setenv("WANDB_API_KEY", "k" * 40)
        monkeypatch.setenv("WANDB_BASE_URL", f"{os.environ['WANDB_BASE_URL']}/{trouble}")
        monkeypatch.setattr(publisher, "SECONDS_BETWEEN_PASSES", 0.1)
        monkeypatch.setattr(publisher.Publisher, "finish", finish_once_refused)
    path = sweep_file(tmp_path, wandb={"project": "mine"})
    result = dgsweep("run", path, "--out", tmp_path / "out", "--in-process")
    assert "could not publish to the W&B project mine" in result.stderr
    assert ("API key" in result.stderr) == (trouble == "no key")
    assert bool(server) == (trouble != "no key")
    assert {row["status"] for row in results(tmp_path / "out")} == {"done"}
    assert not any(
        b"k" * 40 in p.read_bytes() for p in Path(tmp_path / "out").rglob("*") if p.is_file()
    )


def test_only_a_named_project_goes_online(tmp_path, monkeypatch):
    store = Store(tmp_path)
    monkeypatch.setenv("WANDB_ENTITY", "team")
    assert not Destination.choose(store, {"project": None}).online
    monkeypatch.setenv("WANDB_PROJECT", "from-environment")
    assert str(Destination.choose(store, {"project": "named"})) == "the W&B project team/named"
    assert Destination.choose(store).online
    monkeypatch.setenv("WANDB_MODE", "offline")
    assert not Destination.choose(store).online


def test_review_text_is_published_only_on_request(awkward_store, tmp_path):
    study = study_of(str(shutil.copytree(awkward_store, tmp_path / "copy")))
    for wanted in (False, True):
        study.manifest = replace(study.manifest, wandb=Wandb(text=wanted))
        *_, summary = planned_runs(Report(study), "sweep", lambda *_: False, final=True)
        assert (
            any(chart.key.startswith("attention") for chart in summary.content().charts) == wanted
        )
