"""Runs a sweep to its end, skipping what the store already has."""

import shlex

from rich.console import Console

from dgsweep.analysis.stored_sweep import StoredSweep
from dgsweep.analysis.study import Study
from dgsweep.execution.demand import Capacity, Machine
from dgsweep.execution.machines import cluster_machines
from dgsweep.execution.progress import Progress
from dgsweep.execution.schedule import Schedule
from dgsweep.planning.description import reading_notes
from dgsweep.planning.plan import Plan, make_plan
from dgsweep.planning.requests import check_requests, requests_to_send
from dgsweep.planning.stage_data import Shared
from dgsweep.store.manifest import Manifest
from dgsweep.store.store import Store
from dgsweep.sweeps.parts import Programme
from dgsweep.sweeps.sweep import Sweep
from dgsweep.wording import counted


def run_programme(
    programme: Programme,
    store: Store,
    console: Console,
    address: str | None = None,
    in_process: bool = False,
) -> StoredSweep:
    """Trains what the store lacks, and returns this sweep's results.

    They are this sweep's even if another has since been run into the same store.
    """
    store.check_writable()
    with Progress(console) as progress:
        # All are planned first, so that a fault in the last part does not wait for the first.
        runs = [
            _Run(sweep, store.part(sweep.document.name) if programme.has_parts else store, progress)
            for sweep in programme.sweeps
        ]
        _keep_earlier_sweeps(store, [run.manifest for run in runs], progress)
        if programme.has_parts:
            for run in runs:
                run.write_plan()
            store.write_parts(programme.name, [sweep.document.name for sweep in programme.sweeps])
        try:
            for run in runs:
                if programme.has_parts:
                    progress.note(f"Part {run.name}.")
                run.to_the_end(address, in_process)
        finally:
            store.remove_abandoned()
    return StoredSweep(programme.name, [run.study() for run in runs])


def _keep_earlier_sweeps(store: Store, plans: list[Manifest], progress: Progress) -> None:
    def content(plan: Manifest) -> tuple[object, ...]:
        return plan.name, plan.select, plan.metric, plan.trials

    for earlier in store.shown_plans():
        if not any(earlier.id == plan.id or content(earlier) == content(plan) for plan in plans):
            store.keep_plan(earlier)
            command = shlex.join(["dgsweep", "report", store.location, "--sweep", earlier.id])
            progress.note(
                f"The store's last sweep was another: {earlier.name}, on {earlier.description}."
                f" It is kept, and this shows it: {command}"
            )


class _Run:
    """The run of one part. It imports torch and Ray only if the part is sound and unfinished."""

    def __init__(self, sweep: Sweep, store: Store, progress: Progress) -> None:
        self._sweep, self._store, self._progress = sweep, store, progress
        self._inputs = sweep.inputs()
        self._plan = make_plan(sweep, self._inputs, store)
        self.name, finished = sweep.document.name, store.finished(self._plan.stages)
        stages, done = len(self._plan.stages), len(finished)
        self.is_complete = done == stages
        progress.note(
            f"{sweep.document.name}: {counted(len(self._plan.manifest.trials), 'trial')} in"
            f" {counted(stages, 'stage')}, {done:,} already done. Data: {sweep.suite.describe()}."
        )
        for note in reading_notes(self._inputs.dataset):
            progress.note(note)
        requests = requests_to_send(self._plan, finished, self._inputs, store)
        check_requests(requests)
        if count := sum(requests.values()):
            urls = " and ".join({str(method.url): None for method in requests})
            progress.note(f"{counted(count, 'request')}, with the texts, will go to {urls}.")

    @property
    def manifest(self) -> Manifest:
        return self._plan.manifest

    def to_the_end(self, address: str | None, in_process: bool) -> None:
        if self.is_complete:
            # No stack is left, but the plan may be new to the store, and weights may be spare.
            self.schedule("cpu")
        elif in_process:
            self.in_this_process()
        else:
            self.on_ray(address)

    def write_plan(self, store: Store | None = None) -> None:
        (store or self._store).write_manifest(self._plan.manifest, self._inputs.dataset.rows)

    def in_this_process(self) -> None:
        from dgsweep.execution import in_process

        shared = self._shared()
        capacity = self._capacity(
            [in_process.this_machine(self._sweep.resources)], one_at_a_time=True
        )
        schedule = self.schedule(capacity.device)
        in_process.run_stacks(schedule, capacity, shared, self._store, self._progress)

    def on_ray(self, address: str | None) -> None:
        from dgsweep.execution.cluster import connected

        shared = self._shared()
        table_bytes = sum(table.get_total_buffer_size() for table in shared.tables.values())
        with connected(address, self._progress.note, table_bytes) as joined:
            from dgsweep.execution import driver

            capacity = self._capacity(cluster_machines(joined))
            schedule = self.schedule(capacity.device)
            driver.run_stacks(schedule, capacity, shared, self._store, self._progress, joined)

    def schedule(self, device: str) -> Schedule:
        # Failed stages get another try, which may undo a choice made without them.
        self._store.forget_failures(self._plan.stages)
        return Schedule(self._replan, self._store, device, self._progress)

    def study(self) -> Study:
        return Study(self._store, self._plan.manifest, self._inputs.dataset.rows)

    def _replan(self, store: Store) -> Plan:
        if self._plan.waiting or self._sweep.search.seeds:
            self._plan = make_plan(self._sweep, self._inputs, store)
        self.write_plan(store)
        return self._plan

    def _shared(self) -> Shared:
        names = self._plan.tables
        self._inputs.check_coverage(names)
        return Shared.of(self._inputs, names)

    def _capacity(self, machines: list[Machine], one_at_a_time: bool = False) -> Capacity:
        with self._sweep.document.locating_errors():
            capacity = Capacity(machines, self._sweep.resources, self._plan, one_at_a_time)
        self._progress.slots = capacity.slots
        return capacity
