"""The process that talks to W&B. `publisher` starts it, and ends it if it falls silent.

It prints a line for each run sent. A line on its input asks for the last pass; the end of its
input means that the command has gone.
"""

import io
import json
import os
import secrets
import select
import shutil
import sys
from typing import Any

from dgsweep.analysis.collection import Contents
from dgsweep.analysis.report import Report
from dgsweep.errors import InputError
from dgsweep.hashing import digest
from dgsweep.reports.wandb.destination import Destination
from dgsweep.reports.wandb.runs import Content, planned_runs
from dgsweep.store.store import Store

# Nothing of the machine, the checkout or the console is collected.
_SETTINGS: dict[str, Any] = {
    "silent": True,
    "console": "off",
    "disable_git": True,
    "save_code": False,
    "host": "dgsweep",
    "init_timeout": 30,
    "x_disable_stats": True,
    "x_disable_meta": True,
    "x_disable_machine_info": True,
    "x_save_requirements": False,
}
_RUNS_BETWEEN_SAVES = 20


class Sender:
    """The store's ledger says what has been sent. Run ids are fixed, so a resend is an update."""

    def __init__(self, store: Store, destination: Destination, afresh: bool) -> None:
        self._store, self._to = store, destination
        server = os.environ.get("WANDB_BASE_URL") if destination.online else "offline"
        self._name = digest(server, destination.entity, destination.project)
        saved = None if afresh else store.published.read(self._name)
        # W&B never reuses the id of a deleted run, so ids are salted.
        self._ledger: dict[str, Any] = (
            json.loads(saved) if saved else {"salt": secrets.token_hex(8), "runs": {}}
        )
        self._entity = destination.entity

    def send(self, final: bool) -> None:
        reports = Contents.of(self._store).reports()
        folders = {
            path.name.rpartition("-")[2]: path for path in self._to.folder.glob("offline-run-*")
        }
        sent, current = self._ledger["runs"], set()

        def known(identity: str, version: str) -> bool:
            is_there = self._to.online or self._id(identity) in folders
            return is_there and sent.get(identity) == version

        self._save()
        planned = (
            (report, run) for report in reports for run in planned_runs(report, known, final)
        )
        for count, (report, run) in enumerate(planned, start=1):
            current.add(run.identity)
            if known(run.identity, run.version):
                continue
            if not self._to.online and self._id(run.identity) in folders:
                shutil.rmtree(folders[self._id(run.identity)])
            self._write(self._id(run.identity), run.content(), report.manifest.name)
            sent[run.identity] = run.version
            if self._to.online or count % _RUNS_BETWEEN_SAVES == 0:
                self._save()
            print("sent", flush=True)
        if final and not self._to.online:
            for identity in sent.keys() - current:
                shutil.rmtree(folders.get(self._id(identity), ""), ignore_errors=True)
                del sent[identity]
        self._save()
        for report in reports if final and self._to.online else ():
            self._save_view(report)
        if final:
            print(f"done {len(current)}", flush=True)

    def _id(self, identity: str) -> str:
        return digest(self._ledger["salt"], identity)[:16]

    def _save(self) -> None:
        self._store.published.write(self._name, json.dumps(self._ledger).encode())

    def _write(self, run_id: str, content: Content, group: str) -> None:
        import wandb
        from PIL import Image

        with wandb.init(
            id=run_id,
            project=self._to.project,
            entity=self._to.entity,
            name=content.name,
            group=group,
            job_type=content.job_type,
            dir=self._to.parent,
            mode="online" if self._to.online else "offline",
            resume="allow" if self._to.online else None,
            settings=wandb.Settings(**_SETTINGS),
        ) as run:
            self._entity = self._entity or run.entity
            run.config.update(content.config, allow_val_change=True)
            # Fixed steps: W&B drops those that an interrupted attempt has already logged.
            for step, point in enumerate(content.history):
                run.log(point, step=step)
            media: dict[str, Any] = {}
            for table in content.tables:
                # W&B needs distinct column names.
                columns = [
                    n + " " * table.header[:at].count(n) for at, n in enumerate(table.header)
                ]
                rows = [list(map(str, row)) for row in table.rows]
                media[f"tables/{table.key}"] = wandb.Table(columns=[*columns], data=[*rows])
                run.summary[f"notes/{table.key}"] = " ".join([f"{table.title}.", *table.notes])
            for chart in content.charts:
                image = Image.open(io.BytesIO(chart.image("png")))
                media[f"figures/{chart.key}"] = wandb.Image(
                    image, caption=f"{chart.title}. {chart.caption}"
                )
                print("drawn", flush=True)
            if media:
                run.log(media)
            run.summary.update(content.summary)

    def _save_view(self, report: Report) -> None:
        from dgsweep.reports.wandb.view import comparison_view

        views = self._ledger.setdefault("views", {})
        if report.manifest.name not in views:
            import wandb

            entity = self._entity or wandb.Api().default_entity or ""
            views[report.manifest.name] = (
                comparison_view(report, entity, self._to.project).save().url
            )
            self._save()
        print(f"view {views[report.manifest.name]}", flush=True)


def main(order: dict[str, Any]) -> None:
    os.nice(10)
    sender = Sender(Store(order["store"]), Destination(**order["to"]), order["afresh"])
    while not select.select([sys.stdin], [], [], order["interval"])[0]:
        try:
            sender.send(final=False)
        except InputError:
            # The run has not written its plan yet.
            continue
        except Exception as error:
            print(f"retrying {type(error).__name__}", flush=True)
    if sys.stdin.readline():
        sender.send(final=True)


if __name__ == "__main__":
    try:
        main(json.loads(sys.argv[1]))
    except Exception as error:
        print("error", " ".join(f"{type(error).__name__}: {error}".split()), flush=True)
