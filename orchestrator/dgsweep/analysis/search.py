"""The tables of a search: what it saw of each setting, and what it chose."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from statistics import fmean

from dgsweep.analysis.evaluation import gaps_text
from dgsweep.analysis.selected_runs import Arm, SelectedRuns
from dgsweep.analysis.table import ScoreCell, Table
from dgsweep.store.manifest import Cell, TrialSettings
from dgsweep.wording import shown_name

_SETTINGS_SHOWN = 16


def chosen_settings(selected: SelectedRuns, arms: Sequence[Arm], key: str, heading: str) -> Table:
    searches = [search for arm in arms if (search := _Search(selected, arm)).names]
    return Table(
        key=f"settings-{key}",
        title=f"{heading}: chosen settings",
        header=["method", "target access", "target", "settings", "orderings"],
        rows=[row for search in searches for row in search.chosen()],
        notes=[f"Selection: {selected.rule.description}."],
        text_columns=4,
    )


def search_table(selected: SelectedRuns) -> Table:
    notes = [
        f"Selection: {selected.rule.description}.",
        "These are the scores by which each target's settings were chosen, and not its results."
        f" At most {_SETTINGS_SHOWN} settings of a method are shown, the best first.",
    ]
    return Table(
        key="search",
        title="What the search saw",
        header=["method", "settings", *(f"for {name}" for name in selected.targets), "mean"],
        rows=[row for arm in selected.arms for row in _Search(selected, arm).tried()],
        notes=notes,
        text_columns=2,
    )


class _Search:
    def __init__(self, selected: SelectedRuns, arm: Arm) -> None:
        self._selected, self._arm = selected, arm
        self._cells: list[Cell] = selected.cells_of(arm)
        trials = (trial for cell in self._cells for trial in selected.study.cells[cell])
        each = [one.values for one in {trial.settings for trial in trials if not trial.waiting}]
        # The settings that vary.
        self.names = [
            name
            for name in sorted({name for settings in each for name in settings})
            if len({settings.get(name) for settings in each}) > 1
        ]

    def chosen(self) -> list[list[ScoreCell | str]]:
        """For each target, the winners, and on how many of its orderings each won."""
        arm, rows = self._arm, list[list[ScoreCell | str]]()
        for target, sample in arm.samples.items():
            won = Counter(run.trial.settings for run in next(iter(sample.runs.values()), []))
            rows += [
                [arm.name, arm.target_access, target, self._shown(each), f"{n} of {won.total()}"]
                for each, n in won.most_common()
            ]
        return rows

    def tried(self) -> list[list[ScoreCell | str]]:
        """For each setting, its score for each target and their mean."""
        scores: dict[TrialSettings, dict[str, list[float]]] = {}
        gaps: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
        study = self._selected.study
        for cell in self._cells:
            for trial in study.cells[cell]:
                if trial.seed in study.manifest.tuning_seeds:
                    scores.setdefault(trial.settings, defaultdict(list))
                    if (status := study.status(trial)) != "done":
                        gaps[trial.settings, cell.target][status] += 1
            by_score = sorted(
                self._selected.selection_scores(cell).items(), key=lambda item: item[1]
            )
            # Each at its best epoch.
            for settings, score in {choice.settings: m for choice, m in by_score}.items():
                if math.isfinite(score):
                    scores[settings][cell.target].append(score)
        if not self.names and not any(any(own.values()) for own in scores.values()):
            return []
        rows = {
            settings: _entries([(own[t], gaps[settings, t]) for t in self._arm.samples])
            for settings, own in scores.items()
        }
        # Ties keep their order, as they do in the choice.
        ranked = sorted(rows, key=lambda settings: -(rows[settings][-1].mean or 0))
        name = self._selected.full_name(self._arm)
        return [[name, self._shown(each), *rows[each]] for each in ranked[:_SETTINGS_SHOWN]]

    def _shown(self, settings: TrialSettings) -> str:
        values = settings.values
        parts = (f"{name} {shown_name(str(values[name]))}" for name in self.names if name in values)
        return ", ".join(parts) or ("defaults" if self.names else "as given")


def _entries(by_target: list[tuple[list[float], Counter[str]]]) -> list[ScoreCell]:
    """A cell for each target's scores and missing trials, and one for the mean of them all."""
    cells = [ScoreCell(fmean(own) if own else None, remark=gaps_text(g)) for own, g in by_target]
    means = [cell.mean for cell in cells if cell.mean is not None]
    missing = gaps_text(sum((gaps for _, gaps in by_target), Counter[str]()))
    return [*cells, ScoreCell(fmean(means) if len(means) == len(cells) else None, remark=missing)]
