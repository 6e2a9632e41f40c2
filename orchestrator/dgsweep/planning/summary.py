"""What running a sweep would do."""

from dataclasses import asdict, dataclass, field
from typing import Any

from dgsweep.datasets.inputs import VECTORS
from dgsweep.planning.plan import make_plan
from dgsweep.planning.requests import requests_to_send
from dgsweep.planning.stacks import stages_to_train
from dgsweep.store.store import Store
from dgsweep.sweeps.parts import Programme
from dgsweep.sweeps.sweep import Sweep


@dataclass(frozen=True)
class PlanSummary:
    sweep: str
    data: str
    out: str
    trials: int
    # Their stages are counted only once the results that they depend on are in.
    trials_waiting: int
    stages: int
    stages_unshared: int
    stages_done: int
    # Those not done, and any ancestors whose weights are gone.
    stages_to_train: int
    downloads: list[dict[str, Any]]
    # Without the data, stages have no keys to look for in the store.
    data_at_hand: bool
    # To language models' endpoints, without retries.
    requests: int = 0
    parts: list["PlanSummary"] = field(default_factory=list)

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    def describe(self) -> str:
        facts = {
            "Sweep": self.sweep,
            "Data": self.data,
            "Store": self.out,
            "Trials": f"{self.trials:,}",
            "Stages": f"{self.stages:,}",
            "Already done": f"{self.stages_done:,}",
            "To train": f"{self.stages_to_train:,}",
            "To download": "nothing",
        }
        if self.trials_waiting:
            facts["Trials"] += f", of which {self.trials_waiting:,} add stages once others are done"
        elif self.stages < self.stages_unshared:
            share = self.stages / self.stages_unshared
            facts["Stages"] += f", {share:.0%} of the {self.stages_unshared:,} without sharing"
        if not self.data_at_hand:
            facts["Already done"] = "unknown until the data is downloaded"
        if self.downloads:
            size = sum(file["bytes"] or 0 for file in self.downloads) / 1e6
            listed = "".join(f"\n  {file['name']}  {file['url']}" for file in self.downloads)
            facts["To download"] = (f"about {size:,.0f} MB" if size else "") + listed
        if self.requests:
            facts["Requests"] = f"{self.requests:,} to send, without retries"
        lines = [f"{name:<13} {value}" for name, value in facts.items()]
        lines += [
            f"{'Part':<13} {p.sweep}: {p.trials:,} trials, {p.stages_to_train:,} stages to train"
            for p in self.parts
        ]
        return "\n".join(lines)


def summarise(programme: Programme, store: Store) -> PlanSummary:
    parts, keys, done, needed = zip(
        *(_look(sweep, store) for sweep in programme.sweeps), strict=True
    )
    if not programme.has_parts:
        return parts[0]
    downloads = {file["url"]: file for part in parts for file in part.downloads}
    return PlanSummary(
        sweep=programme.name,
        data=", ".join(dict.fromkeys(sweep.suite.name for sweep in programme.sweeps)),
        out=store.location,
        trials=sum(part.trials for part in parts),
        trials_waiting=sum(part.trials_waiting for part in parts),
        stages=len(set().union(*keys)),
        stages_unshared=sum(part.stages_unshared for part in parts),
        stages_done=len(set().union(*done)),
        stages_to_train=len(set().union(*needed)),
        downloads=list(downloads.values()),
        data_at_hand=all(part.data_at_hand for part in parts),
        requests=sum(part.requests for part in parts),
        parts=list(parts),
    )


def _look(sweep: Sweep, store: Store) -> tuple[PlanSummary, set[str], set[str], set[str]]:
    """Summarises one sweep. Also returns the keys of all its stages, those done and those to train.

    Parts may share stages, so their counts cannot simply be added.
    """
    inputs = sweep.inputs(offline=True)
    plan = make_plan(sweep, inputs, store)
    finished = store.finished(plan.stages)
    needed = stages_to_train(plan, finished, store.weights.present())
    # So that `launch` starts no machine for nothing. GloVe would take minutes to read.
    if inputs.readable:
        inputs.check_coverage([n for n in plan.tables if n != VECTORS or not inputs.vectors.size])
    recipes = dict.fromkeys(stage.recipe for stage in plan.stages.values())
    components = dict.fromkeys(c for r in recipes for c in (r.architecture, r.method))
    found = PlanSummary(
        sweep=sweep.document.name,
        data=f"{sweep.suite.name}, {sweep.suite.describe()}",
        out=store.location,
        trials=len(plan.manifest.trials),
        trials_waiting=len(plan.waiting),
        stages=len(plan.stages),
        stages_unshared=plan.unshared_stages,
        stages_done=len(finished),
        stages_to_train=len(needed),
        downloads=[
            {"name": file.name, "url": file.url, "bytes": file.bytes}
            for file in inputs.pending_downloads(components)
        ],
        data_at_hand=inputs.readable,
        requests=sum(requests_to_send(plan, finished, inputs, store).values()),
    )
    return found, set(plan.stages), set(finished), needed
