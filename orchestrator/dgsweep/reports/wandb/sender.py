"""The process that talks to W&B. `publisher` starts it, and ends it if it falls silent.

It prints a line for each run sent. A line on its input asks for the last pass; the end of its
input means that the command has gone.
"""

import io
import json
import os
import select
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dgsweep.analysis.report import Report
from dgsweep.analysis.stored_sweep import StoredSweep
from dgsweep.errors import InputError
from dgsweep.reports.wandb.destination import Destination
from dgsweep.reports.wandb.ledger import Ledger
from dgsweep.reports.wandb.runs import SWEEP_ID, RunContent, planned_runs
from dgsweep.store.store import Store
from dgsweep.wording import printable

if TYPE_CHECKING:
    from wandb import Run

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
    """Sends the runs that the ledger lacks. Run ids are fixed, so a resend is an update."""

    def __init__(
        self, store: Store, destination: Destination, afresh: bool, sweeps: Sequence[str] = ()
    ) -> None:
        self._store, self._to, self._sweeps = store, destination, sweeps
        self._ledger = Ledger(store, destination, afresh)
        self._entity = destination.entity

    def send(self, final: bool) -> None:
        reports = StoredSweep.of(self._store, self._sweeps).reports()
        sweeps = {self._ledger.sweep(report.manifest): report for report in reports}
        self._ledger.save()
        count = sum(self._send_runs(sweep, report, final) for sweep, report in sweeps.items())
        if final and self._to.online:
            for sweep, report in sweeps.items():
                self._save_view(sweep, report)
        if final:
            print(f"done {count}", flush=True)

    def _send_runs(self, sweep: str, report: Report, final: bool) -> int:
        """Returns the number of the sweep's runs that are now up to date."""
        ledger, current = self._ledger, set()
        members = ledger.members.setdefault(sweep, [])
        folders = {
            path.name.rpartition("-")[2]: path for path in self._to.folder.glob("offline-run-*")
        }

        def known(identity: str, version: str) -> bool:
            is_there = self._to.online or ledger.id(identity) in folders
            return is_there and ledger.runs.get(identity) == version

        for count, run in enumerate(planned_runs(report, sweep, known, final), start=1):
            current.add(run.identity)
            if known(run.identity, run.version):
                continue
            run_id, content = ledger.id(run.identity), run.content()
            if not self._to.online and run_id in folders:
                shutil.rmtree(folders[run_id])
            if media := self._write(run_id, content, report.manifest.name, ledger.id(sweep)):
                ledger.media[sweep] = media
            ledger.runs[run.identity] = run.version
            if run.identity not in members:
                members.append(run.identity)
            if self._to.online or count % _RUNS_BETWEEN_SAVES == 0:
                ledger.save()
            print("sent", flush=True)
        for identity in set(members) - current if final else ():
            self._retire(ledger.id(identity), folders)
            members.remove(identity)
            del ledger.runs[identity]
        ledger.save()
        return len(current)

    def _retire(self, run_id: str, folders: dict[str, Path]) -> None:
        """Retires a run that its sweep no longer has. Online, it only leaves the sweep's view."""
        if self._to.online:
            with self._open(run_id) as run:
                run.config.update({SWEEP_ID: "superseded"}, allow_val_change=True)
            print("retired", flush=True)
        elif run_id in folders:
            shutil.rmtree(folders[run_id])

    def _open(self, run_id: str, **metadata: Any) -> "Run":
        import wandb

        return wandb.init(
            id=run_id,
            project=self._to.project,
            entity=self._to.entity,
            dir=self._to.parent,
            mode="online" if self._to.online else "offline",
            resume="allow" if self._to.online else None,
            settings=wandb.Settings(**_SETTINGS),
            **metadata,
        )

    def _write(self, run_id: str, content: RunContent, group: str, sweep_id: str) -> list[str]:
        """Writes one run, and returns the keys of its tables and figures."""
        import wandb
        from PIL import Image

        metadata = {"name": content.name, "group": group, "job_type": content.job_type}
        config = _as_text(content.config) | {SWEEP_ID: sweep_id}
        with self._open(run_id, **_as_text(metadata)) as run:
            self._entity = self._entity or run.entity
            run.config.update(config, allow_val_change=True)
            # Fixed steps: W&B drops those that an interrupted attempt has already logged.
            for step, point in enumerate(content.history):
                run.log(point, step=step)
            media: dict[str, Any] = {}
            for table in content.tables:
                # W&B needs distinct column names.
                header = table.header
                columns = [name + " " * header[:at].count(name) for at, name in enumerate(header)]
                rows = [list(map(str, row)) for row in table.rows]
                media[f"tables/{table.key}"] = wandb.Table(_as_text(columns), _as_text(rows))
                notes = " ".join([f"{table.title}.", *table.notes])
                run.summary[f"notes/{table.key}"] = printable(notes)
            for chart in content.charts:
                image = Image.open(io.BytesIO(chart.image("png")))
                caption = printable(f"{chart.title}. {chart.caption}")
                media[f"figures/{chart.key}"] = wandb.Image(image, caption=caption)
                print("drawn", flush=True)
            if media:
                run.log(media)
            run.summary.update(_as_text(content.summary))
        return list(media)

    def _save_view(self, sweep: str, report: Report) -> None:
        import wandb

        from dgsweep.reports.wandb.view import View

        ledger, media = self._ledger, self._ledger.media.get(sweep, [])
        tables = (f"tables/{table.key}" for table in report.summary)
        view = View(
            entity=self._entity or wandb.Api().default_entity or "",
            project=self._to.project,
            sweep=report.manifest.name,
            sweep_id=ledger.id(sweep),
            metric=report.selected.study.metric.column,
            figures=[key for key in media if key == "figures/methods"],
            tables=[key for key in tables if key in media],
        )
        if ledger.view_versions.get(sweep) != view.version:
            ledger.views[sweep] = view.save(ledger.views.get(sweep))
            ledger.view_versions[sweep] = view.version
            ledger.save()
        print(f"view {ledger.views[sweep]}", flush=True)


def _as_text(value: Any) -> Any:
    """Makes every string printable, because W&B's own tools show them in a terminal."""
    if isinstance(value, dict):
        return {key: _as_text(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_as_text, value))
    return printable(value) if isinstance(value, str) else value


def main(request: dict[str, Any]) -> None:
    os.nice(10)
    store, destination = Store(request["store"]), Destination(**request["to"])
    sender = Sender(store, destination, request["afresh"], request["sweeps"])
    while not select.select([sys.stdin], [], [], request["interval"])[0]:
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
