"""The tables of a search: what it saw of each setting, and what it chose."""

import json
import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from statistics import fmean

from dgsweep.analysis.evidence import Arm, Evidence
from dgsweep.analysis.selection import RULE_NAMES
from dgsweep.analysis.table import Entry, Table
from dgsweep.store.manifest import Cell
from dgsweep.wording import shown_name

_SETTINGS_SHOWN = 16


def chosen_settings(evidence: Evidence, arms: Sequence[Arm], key: str, heading: str) -> Table:
    searches = [search for arm in arms if (search := _Search(evidence, arm)).names]
    return Table(
        key=f"settings-{key}",
        title=f"{heading}: chosen settings",
        header=["method", "target access", "target", "settings", "orderings"],
        rows=[row for search in searches for row in search.chosen()],
        notes=[f"Selection: {RULE_NAMES[evidence.rule]}."],
        text_columns=4,
    )


def search_table(evidence: Evidence) -> Table:
    notes = [
        f"Selection: {RULE_NAMES[evidence.rule]}.",
        "These are the scores by which each target's settings were chosen, and not its results."
        f" At most {_SETTINGS_SHOWN} settings of a method are shown, the best first.",
    ]
    return Table(
        key="search",
        title="What the search saw",
        header=["method", "settings", *(f"for {name}" for name in evidence.targets), "mean"],
        rows=[row for arm in evidence.arms for row in _Search(evidence, arm).tried()],
        notes=notes,
        text_columns=2,
    )


class _Search:
    def __init__(self, evidence: Evidence, arm: Arm) -> None:
        self._evidence, self._arm = evidence, arm
        self._cells: list[Cell] = evidence.cells_of(arm)
        trials = (trial for cell in self._cells for trial in evidence.study.cells[cell])
        each = list(map(json.loads, {trial.settings for trial in trials if not trial.waiting}))
        # The settings that vary.
        self.names = [
            name
            for name in sorted({name for settings in each for name in settings})
            if len({settings.get(name) for settings in each}) > 1
        ]

    def chosen(self) -> list[list[Entry | str]]:
        """For each target, the winners, and on how many of its orderings each won."""
        arm, rows = self._arm, list[list[Entry | str]]()
        for target, sample in arm.samples.items():
            won = Counter(run.trial.settings for run in next(iter(sample.runs.values()), []))
            rows += [
                [arm.name, arm.target_access, target, self._shown(each), f"{n} of {won.total()}"]
                for each, n in won.most_common()
            ]
        return rows

    def tried(self) -> list[list[Entry | str]]:
        merits: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
        for cell in self._cells:
            by_merit = sorted(self._evidence.merits(cell).items(), key=lambda item: item[1])
            # Each at its best epoch.
            for settings, merit in {choice.settings: m for choice, m in by_merit}.items():
                if math.isfinite(merit):
                    merits[settings][cell.target].append(merit)
        ranked = []
        for settings, by_target in merits.items():
            means = [fmean(by_target[t]) if t in by_target else None for t in self._arm.samples]
            known = [mean for mean in means if mean is not None]
            ranked.append((fmean(known) if len(known) == len(means) else None, settings, means))
        ranked.sort(key=lambda each: (-(each[0] or 0), each[1]))
        name = self._evidence.full_name(self._arm)
        return [
            [name, self._shown(settings), *map(Entry, means), Entry(overall)]
            for overall, settings, means in ranked[:_SETTINGS_SHOWN]
        ]

    def _shown(self, settings: str) -> str:
        values = json.loads(settings)
        parts = (f"{name} {shown_name(str(values[name]))}" for name in self.names if name in values)
        return ", ".join(parts) or ("defaults" if self.names else "as given")
