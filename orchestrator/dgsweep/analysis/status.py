"""How far a sweep has come."""

from collections import Counter
from dataclasses import dataclass

from dgsweep.analysis.study import Study
from dgsweep.store.manifest import Trial
from dgsweep.wording import counted

_CAUSES_SHOWN = 10


@dataclass(frozen=True)
class SweepStatus:
    heading: str
    counts: Counter[str]
    failures: dict[str, list[Trial]]

    @property
    def complete(self) -> bool:
        return self.counts["done"] == self.counts.total()

    def describe(self) -> str:
        counts = ", ".join(
            f"{self.counts[name]:,} {name}" for name in ("done", "failed", "pending")
        )
        lines = [f"{self.heading}: {counted(self.counts.total(), 'trial')}, {counts}."]
        for cause, trials in list(self.failures.items())[:_CAUSES_SHOWN]:
            first = trials[0]
            lines += [
                f"  {len(trials):,} failed: {cause}",
                f"    such as {first.label} on {first.architecture}, target {first.target},"
                f" seed {first.seed}, settings {first.settings}",
            ]
        if len(self.failures) > _CAUSES_SHOWN:
            lines.append("  `dgsweep results` has the other causes, in its error column.")
        return "\n".join(lines)


def sweep_status(study: Study) -> SweepStatus:
    counts: Counter[str] = Counter()
    failures: dict[str, list[Trial]] = {}
    for trial in study.manifest.trials:
        status = study.status(trial)
        counts[status] += 1
        if status == "failed":
            failures.setdefault(study.cause(trial) or "", []).append(trial)
    return SweepStatus(f"{study.manifest.name} in {study.store.location}", counts, failures)
