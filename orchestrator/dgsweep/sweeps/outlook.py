"""What running a sweep would do."""

from dataclasses import asdict, dataclass
from typing import Any

from dgsweep.store.store import Store
from dgsweep.sweeps.plan import make_plan
from dgsweep.sweeps.stacks import stages_to_train
from dgsweep.sweeps.sweep import Sweep


@dataclass(frozen=True)
class Outlook:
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
        return "\n".join(f"{name:<13} {value}" for name, value in facts.items())


def outlook(sweep: Sweep, store: Store) -> Outlook:
    inputs = sweep.inputs(offline=True)
    plan = make_plan(sweep, inputs, store)
    finished = store.finished(plan.stages)
    architectures = {stage.recipe.architecture for stage in plan.stages.values()}
    return Outlook(
        sweep=sweep.document.name,
        data=f"{sweep.suite.name}, {sweep.suite.describe()}",
        out=store.location,
        trials=len(plan.manifest.trials),
        trials_waiting=len(plan.waiting),
        stages=len(plan.stages),
        stages_unshared=plan.unshared_stages,
        stages_done=len(finished),
        stages_to_train=len(stages_to_train(plan, finished, store.weights.present())),
        downloads=[
            {"name": file.name, "url": file.url, "bytes": file.bytes}
            for file in inputs.pending_downloads(architectures)
        ],
        data_at_hand=inputs.readable,
    )
