"""The view that the client sends to a loopback server, against the runs that it writes."""

import json
import subprocess
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import wandb
import wandb_workspaces.workspaces as workspaces
from wandb.util import get_core_path

from dgsweep.hashing import digest
from dgsweep.reports.wandb.destination import Destination
from dgsweep.reports.wandb.sender import Sender
from tests.analysis.made_up import MadeUp


class GraphQL(BaseHTTPRequestHandler):
    """Keeps views by their name."""

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        views, given = self.server.views, body.get("variables") or {}
        if "upsertView" in body["query"]:
            view = views[given["name"]] = given | {"id": given.get("id") or f"view{len(views)}"}
            data = {"upsertView": {"view": view}}
        elif "allViews" in body["query"]:
            edges = [{"node": views[name]} for name in views if name == given["viewName"]]
            data = {"project": {"allViews": {"edges": edges}}}
        else:
            data = {"viewer": {"id": "me", "entity": "team", "username": "me"}}
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"data": data}).encode())

    def log_message(self, *_):
        pass


class Project:
    def __init__(self, server, folder):
        self.views, self.url = server.views, f"http://127.0.0.1:{server.server_port}"
        self.folder, self._read = folder, {}

    def publish(self, made_up, **changes):
        made_up.store.write_manifest(replace(made_up.report().manifest, **changes), made_up._table)
        to = Destination("project", "team", online=True, parent=str(self.folder))
        Sender(made_up.store, to, afresh=False).send(final=True)

    def runs(self):
        """The keys of each run, by the sections that views use. A resumed run is updated."""
        runs = {}
        for log in sorted(self.folder.glob("wandb/offline-*/*.wandb"), key=_written):
            self._read[log] = self._read.get(log) or _keys_in(log)
            for section, keys in self._read[log].items():
                runs.setdefault(log.stem, {}).setdefault(section, {}).update(keys)
        return list(runs.values())

    def shown(self, view):
        """The runs that pass a view's filters."""
        [run_set] = json.loads(view["spec"])["section"]["runSets"]
        compare = {"=": lambda a, b: a == b, "!=": lambda a, b: a != b}
        return [
            run
            for run in self.runs()
            if all(
                compare[test["op"]](
                    run[test["key"]["section"]].get(test["key"]["name"]), test["value"]
                )
                for test in run_set["filters"]["filters"]
            )
        ]


def _written(log):
    return log.stat().st_mtime_ns


def _keys_in(log):
    command = [get_core_path(), "leet", "inspect", "--no-observability", "--json"]
    keys = {"run": {}, "config": {}, "summary": {}}
    for record in map(
        json.loads, subprocess.check_output([*command, "--run-file", log, log.parent]).splitlines()
    ):
        kind = record["type"]
        if kind == "run" and "job_type" in record[kind]:
            keys[kind] = {
                "jobType": record[kind]["job_type"],
                "createdAt": record[kind]["start_time"],
            }
        elif kind in ("config", "summary"):
            keys[kind] |= record[kind].get("update", {})
        elif kind == "history":
            keys["summary"] |= {name.partition(".")[0]: True for name in record[kind]["item"]}
    return keys


def keys_named(part):
    """Each section and key that a part of a view's spec names."""
    if isinstance(part, list):
        return {key for item in part for key in keys_named(item)}
    if not isinstance(part, dict):
        return set()
    found = {("summary", key) for key in part.get("metrics", []) + part.get("mediaKeys", [])}
    found |= {tuple(column.split(":", 1)) for column in part.get("columnOrder", [])}
    if part.get("nodeType") == "const":
        found.add(("summary", part["val"]))
    if "groupBy" in part:
        found.add(("config", part["groupBy"]))
    if {"section", "name"} <= part.keys():
        found.add((part["section"], part["name"]))
    found = {(section, key.removesuffix(".value")) for section, key in found}
    return found | keys_named(list(part.values()))


@pytest.fixture
def project(tmp_path, monkeypatch):
    """Runs are written offline, where they can be read back, and views go to the server."""
    init = wandb.init

    def init_offline(**options):
        return init(**options | {"mode": "offline", "resume": None})

    with ThreadingHTTPServer(("127.0.0.1", 0), GraphQL) as server:
        server.views = {}
        project = Project(server, tmp_path)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        monkeypatch.setattr(wandb, "init", init_offline)
        monkeypatch.delenv("WANDB_MODE")
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        monkeypatch.setenv("NETRC", str(tmp_path / "no-netrc"))
        settings = {"BASE_URL": project.url, "API_KEY": "k" * 40, "ERROR_REPORTING": "false"}
        settings |= {f"{kind}_DIR": str(tmp_path / kind) for kind in ("CONFIG", "DATA", "CACHE")}
        for name, value in settings.items():
            monkeypatch.setenv(f"WANDB_{name}", value)
        yield project
        wandb.teardown()
        server.shutdown()


def a_store(folder, *methods):
    made_up = MadeUp(Path(folder))
    for method in methods:
        made_up.add("kitchen", method, 80)
    return made_up


def labels(runs):
    return sorted(run["config"].get("label", "the summary") for run in runs)


def test_every_key_that_the_view_names_is_on_the_runs_that_it_shows(project, tmp_path):
    project.publish(a_store(tmp_path / "out", "combined"), name="it's a + b", metric="macro-f1")
    [view] = project.views.values()
    shown, named = project.shown(view), keys_named(json.loads(view["spec"]))
    assert labels(shown) == ["combined", "the summary"]
    assert {"macro_f1", "label", "figures/methods", "tables/targets-1-source"} <= {
        key for _, key in named
    }
    assert not [key for key in named if all(run[key[0]].get(key[1]) is None for run in shown)]


def test_a_view_saved_by_the_last_release_is_mended_in_place(project, tmp_path):
    made_up = a_store(tmp_path / "out", "combined")
    empty = workspaces.RunsetSettings(filters=[workspaces.Config("sweep") == "made-up"])
    mine = [workspaces.Section(name="My notes")]
    old = workspaces.Workspace("team", "project", sections=mine, runset_settings=empty).save()
    ledger = {"salt": "00", "runs": {}, "views": {"made-up": old.url}}
    made_up.store.published.write(
        digest(project.url, "team", "project"), json.dumps(ledger).encode()
    )
    project.publish(made_up)
    [view] = project.views.values()
    assert labels(project.shown(view)) == ["combined", "the summary"]
    assert (view["id"], "My notes" in view["spec"]) == ("view0", True)
    project.publish(made_up)
    assert next(iter(project.views.values())) is view


def test_sweeps_of_one_name_keep_their_own_views_and_runs(project, tmp_path, monkeypatch):
    monkeypatch.setattr("dgsweep.reports.figures.charts", lambda _: [])
    project.publish(a_store(tmp_path / "one", "combined", "erm"))
    project.publish(a_store(tmp_path / "one", "combined"))
    project.publish(a_store(tmp_path / "one", "coral"), fingerprint="other data")
    project.publish(a_store(tmp_path / "two", "irm"))
    assert [labels(project.shown(view)) for view in project.views.values()] == [
        [label, "the summary"] for label in ("combined", "coral", "irm")
    ]
