"""The tables that any sweep has, each for one architecture."""

import numpy as np

from dgsweep.analysis.comparisons import against_baselines
from dgsweep.analysis.dynamics import forgetting
from dgsweep.analysis.evaluation import Evaluation, cell_of
from dgsweep.analysis.grid import (
    CELLS_NOTE,
    GridRow,
    grid,
    grid_of_targets,
    interval_text,
    ordering_names,
    signed_text,
)
from dgsweep.analysis.llm_notes import llm_notes
from dgsweep.analysis.policies import ANTI_CURRICULUM, POLICIES, under_policy
from dgsweep.analysis.search import chosen_settings
from dgsweep.analysis.selected_runs import Arm, Run, SelectedRuns
from dgsweep.analysis.table import Figure, ScoreCell, Table
from dgsweep_trainers.metrics import class_f1, reported_metrics
from dgsweep_trainers.settings import OWN

# Beyond this, `dgsweep results` is the place to look.
_ORDERINGS_SHOWN = 24
_PICKS_SHOWN = 6


class ArchitectureTables:
    def __init__(self, selected: SelectedRuns, architecture: str) -> None:
        self.architecture, self._selected = architecture, selected
        self.heading = "own models" if architecture == OWN else architecture
        self.arms = selected.arms_of(architecture)
        self.evaluation = Evaluation(selected, self.arms)
        self._key = f"{selected.architectures.index(architecture) + 1}-{selected.rule.name}"
        self.sequential = [arm for arm in self.arms if arm.protocol.is_sequential]
        self._metrics = reported_metrics(selected.manifest.metric)

    def by_target(self) -> Table:
        notes = [self._selected.manifest.setups[self.architecture].description]
        if any(not arm.protocol.is_pooled and not arm.policy for arm in self.arms):
            notes.append("A seed's score is its mean over orderings, or over single sources.")
        title = f"{self.heading}: methods by target"
        if len(self._selected.manifest.select) > 1:
            title += f", {self._selected.rule.name} selection"
        notes += self._unlabelled_notes() + llm_notes(self._selected)
        named = {arm: arm.name for arm in self.arms}
        return grid_of_targets(self.evaluation, f"targets-{self._key}", title, named, notes)

    def against_baselines(self) -> Table:
        rows: list[list[ScoreCell | str]] = []
        for found in against_baselines(self.evaluation, self.arms):
            verdict = (
                ("better" if found.gap.value > 0 else "worse") if found.is_real else "undecided"
            )
            chance = found.chance_of_beating
            p_text = f"{found.p_value:.3f}".replace("0.000", "< 0.001")
            rows.append(
                [
                    found.arm.name,
                    found.arm.target_access,
                    found.other.name,
                    verdict,
                    signed_text(found.gap.value),
                    interval_text(found.gap),
                    "–" if chance is None else Figure(p_text, mean=found.p_value),
                    "–" if chance is None else Figure(f"{chance:.0%}", mean=chance),
                    interval_text(found.on_a_new_domain),
                ]
            )
        notes = [
            self.evaluation.describe(),
            "The 95% interval of the paired gap covers seeds and test rows; that for a new domain"
            " also covers the differences between domains. Both need two seeds or more.",
            "p and the verdict are Holm-corrected over this table; the intervals are not.",
            "P(better) is the chance that one seed of the method beats one of the baseline.",
        ]
        header = ["method", "target access", "baseline", "verdict", "gap", "95% interval"]
        return Table(
            key=f"baselines-{self._key}",
            title=f"{self.heading}: each method against its baseline",
            header=[*header, "p", "P(better)", "new domain"],
            rows=rows,
            notes=notes,
            text_columns=4,
        )

    def in_detail(self) -> Table:
        classes = self._selected.manifest.labels
        rows: list[list[ScoreCell | str]] = []
        for arm in self.arms:
            samples = list(arm.samples.values())
            seeds = list(self.evaluation.by_seed(samples))
            by_seed = [
                [np.mean([self._details(r) for r in s.runs[seed]], 0) for s in samples]
                for seed in seeds
            ]
            means = np.reshape(
                [np.mean(scores, axis=0) for scores in by_seed],
                (-1, len(self._metrics) + len(classes)),
            )
            worst = min(samples, key=lambda sample: self.evaluation.mean([sample]) or 0)
            row: list[ScoreCell | str] = [
                arm.name,
                arm.target_access,
                worst.target if seeds else "–",
            ]
            row += [self.evaluation.score_cell([worst if seeds else samples[0]])]
            row += [cell_of(column.tolist()) for column in means.T]
            if self.sequential:
                lost = forgetting(self._selected, arm) if arm in self.sequential else {}
                row.append(cell_of(list(lost.values())))
            rows.append(row)
        header = ["method", "target access", "worst target", "worst score"]
        header += [*(metric.title for metric in self._metrics), *(f"F1 {name}" for name in classes)]
        notes = [
            self.evaluation.describe(),
            CELLS_NOTE,
            "All but the worst score are means over targets.",
        ]
        if self.sequential:
            header.append("forgetting")
            notes.append(
                "Forgetting: the fall in an earlier source's score from its own stage to the last."
            )
        return Table(
            key=f"details-{self._key}",
            title=f"{self.heading}: worst target and classes",
            header=header,
            rows=rows,
            notes=notes,
            text_columns=3,
        )

    def by_policy(self) -> Table:
        firsts = {arm.label: arm for arm in reversed(self.sequential)}
        varied = [
            a for a in reversed(firsts.values()) if len(self._orderings(a)) + self._rules(a) > 1
        ]
        rows = []
        notes = [
            "Anti-curriculum puts the hardest source first: that whose model does worst on the"
            " other sources or, for the oracle, on the target. Scores are means over targets."
        ]
        for policy in ("", *POLICIES):
            arms = [under_policy(self.evaluation, arm, policy) for arm in varied]
            if found := next(filter(None, arms), None):
                cells = [list(arm.samples.values()) if arm else None for arm in arms]
                rows.append(GridRow(policy or "mean over orderings", found.target_access, cells))
                if policy.startswith(ANTI_CURRICULUM) and found.each_run():
                    notes.append(self._picks_note(found))
        title = f"{self.heading}: ways to choose an ordering"
        table = grid(
            self.evaluation, f"policies-{self._key}", title, [a.label for a in varied], rows, notes
        )
        table.header[0] = "ordering"
        return table

    def by_ordering(self, target: str) -> Table:
        arms = [arm for arm in self.arms if arm.protocol.has_orderings]
        options = {arm: self._selected.by_ordering(arm, target) for arm in arms if not arm.policy}
        orderings = list(next(iter(options.values()), {}))
        if not 1 < len(orderings) <= _ORDERINGS_SHOWN:
            options, orderings = {}, []
        rows = [
            GridRow(a.name, a.target_access, [[own[o]] for o in orderings])
            for a, own in options.items()
        ]
        columns, note = ordering_names(self._selected.manifest.domains, orderings)
        notes = [note] if note else []
        key = f"orderings-{self._key}-{self._selected.targets.index(target) + 1}"
        return grid(
            self.evaluation, key, f"{self.heading}: orderings for {target}", columns, rows, notes
        )

    def chosen_settings(self) -> Table:
        return chosen_settings(self._selected, self.arms, self._key, self.heading)

    def _picks_note(self, arm: Arm) -> str:
        """The orderings that a ranking rule came to, with its first seed."""
        runs = [sample.each_run()[0] for sample in arm.samples.values() if sample.runs]
        picks = (
            f"{run.trial.target}: {' > '.join(run.trial.ordering)}" for run in runs[:_PICKS_SHOWN]
        )
        return f"{arm.policy.capitalize()} (first seed) is {'; '.join(picks)}."

    def _orderings(self, arm: Arm) -> list[tuple[str, ...]]:
        return list(self._selected.by_ordering(arm, self._selected.targets[0]))

    def _rules(self, arm: Arm) -> int:
        return sum(other.label == arm.label and bool(other.policy) for other in self.sequential)

    def _details(self, run: Run) -> np.ndarray:
        outcome = self.evaluation.outcome(run)
        return np.array([*(each.score(*outcome) for each in self._metrics), *class_f1(*outcome)[0]])

    def _unlabelled_notes(self) -> list[str]:
        notes = []
        for arm in (arm for arm in self.arms if arm.access == "unlabelled"):
            runs = (sample.each_run()[0] for sample in arm.samples.values() if sample.runs)
            records = ([self._selected.study.record(key) for key in r.trial.stages] for r in runs)
            # Every stage that reads the target reads the same rows, but not every stage need.
            by_run = ([r.metadata.get("unlabelled") for r in chain] for chain in records)
            read = [each for found in by_run for each in list(filter(None, found))[:1]]
            kinds = {
                "train": "unlabelled training rows",
                "unlabelled": "unlabelled texts",
            }
            parts = [
                f"{each['rows']:,} {kinds[each['split']]} of {each['domain']}" for each in read
            ]
            if parts:
                notes.append(f"{arm.name} read {', '.join(parts)}.")
        return notes
