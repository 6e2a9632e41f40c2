"""The runs that a selection rule chooses, gathered into arms, which are the rows of tables."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property

import numpy as np

from dgsweep.analysis.scores import WHOLE, unseen
from dgsweep.analysis.selection import Selection, SelectionRule, best_of
from dgsweep.analysis.study import Study
from dgsweep.store.manifest import Cell, Trial
from dgsweep_trainers.catalog import METHODS
from dgsweep_trainers.metrics import Predictions
from dgsweep_trainers.protocols import TrainingProtocol
from dgsweep_trainers.settings import OWN, MethodSettings

_ACCESS = {"none": "none", "unlabelled": "unlabelled text", "labelled": "labels"}


@dataclass(frozen=True, eq=False)
class Run:
    """A finished trial."""

    trial: Trial
    # For the whole target, at the checkpoint that the rule chose.
    predictions: Predictions
    source_score: float


@dataclass(frozen=True, eq=False)
class Sample:
    """What one row of a table has for one target. A seed's score is the mean over its runs."""

    target: str
    sources: tuple[str, ...]
    runs: Mapping[int, Sequence[Run]]
    # The trials that have no result, by status.
    gaps: Counter[str] = field(default_factory=Counter)

    def each_run(self) -> list[Run]:
        return [run for runs in self.runs.values() for run in runs]


@dataclass(frozen=True, eq=False)
class Arm:
    """One row of a table: a method on an architecture, and a way to pick among its orderings."""

    architecture: str
    label: str
    method: str
    protocol: TrainingProtocol
    access: str
    samples: Mapping[str, Sample]
    policy: str = ""
    oracle: bool = False

    @property
    def name(self) -> str:
        return f"{self.label} ({self.policy})" if self.policy else self.label

    @property
    def kind(self) -> type[MethodSettings]:
        """What the method declares. Reports run no plug-in, so those have the defaults."""
        return METHODS.get(self.method, MethodSettings)

    @property
    def target_access(self) -> str:
        if not self.oracle:
            return _ACCESS[self.access]
        return "labels (oracle)" + (", unlabelled text" if self.access == "unlabelled" else "")

    def each_run(self) -> list[Run]:
        return [run for sample in self.samples.values() for run in sample.each_run()]


def pooled(samples: Sequence[Sample]) -> Sample:
    """Joins samples, keeping only the seeds that all of them have finished.

    A mean over half of a seed's orderings would be biased.
    """
    seeds = sorted(set(samples[0].runs).intersection(*(sample.runs for sample in samples)))
    runs = {seed: [run for sample in samples for run in sample.runs[seed]] for seed in seeds}
    return replace(samples[0], runs=runs, gaps=sum((s.gaps for s in samples), Counter()))


class SelectedRuns:
    def __init__(self, study: Study, rule: SelectionRule) -> None:
        self.study, self.manifest, self.rule = study, study.manifest, rule
        self.targets = list(dict.fromkeys(cell.target for cell in study.cells))
        labels = dict.fromkeys(cell.architecture for cell in study.cells)
        self.architectures = [label for label in labels if label != OWN] or [OWN]
        self.sample = cache(self._sample)
        self.selection_scores = cache(lambda cell: rule.scores(study, study.cells[cell]))

    @cached_property
    def arms(self) -> list[Arm]:
        """Each method as the mean over its fixed orderings, and under each ranked ordering run."""
        return [self._arm(cells, rule) for (_, _, rule), cells in self._cells_by_arm.items()]

    def cells_of(self, arm: Arm) -> list[Cell]:
        return self._cells_by_arm[arm.architecture, arm.label, arm.policy]

    @cached_property
    def _cells_by_arm(self) -> dict[tuple[str, str, str], list[Cell]]:
        groups: dict[tuple[str, str, str], list[Cell]] = {}
        for cell, [first, *_] in self.study.cells.items():
            groups.setdefault((cell.architecture, cell.label, first.ordering_rule), []).append(cell)
        return groups

    def arms_of(self, architecture: str) -> list[Arm]:
        """Returns the architecture's arms, and those of methods that bring their own network."""
        return [arm for arm in self.arms if arm.architecture in (architecture, OWN)]

    def find(self, architecture: str, method: str, **settings: object) -> Arm | None:
        """Returns an arm of the method that has these settings, preferring one without a label."""
        own = (arm for arm in self.arms_of(architecture) if arm.method == method)
        wanted = sorted(own, key=lambda arm: (arm.label != method, bool(arm.policy)))
        facts = self.manifest.methods
        return next((a for a in wanted if settings.items() <= facts[a.label].fixed.items()), None)

    def full_name(self, arm: Arm) -> str:
        is_plain = len(self.architectures) == 1 or arm.architecture == OWN
        return arm.name if is_plain else f"{arm.name} on {arm.architecture}"

    def baseline(self, arm: Arm) -> Arm | None:
        """The plainer method that this one must beat, with the same ordering rule if it has one."""
        arms = self.arms_of(arm.architecture)
        if control := self._control(arm):
            return control
        for method in self.manifest.methods[arm.label].baselines:
            found = [other for other in arms if other.method == method]
            plain = [other for other in found if other.label == method != arm.label]
            # A variant, such as erm with averaging, must beat the entry of the plain name.
            found = plain if plain or method == arm.method else found
            if found:
                return next((other for other in found if other.policy == arm.policy), found[0])
        return None

    def _control(self, arm: Arm) -> Arm | None:
        """Returns the arm of the same method with its mechanism off, and the most settings in
        common.
        """
        settings = {
            other: self._first_trials[other.architecture, other.label].settings.values.items()
            for other in self.arms_of(arm.architecture)
            if other.method == arm.method
        }
        controls = [other for other, own in settings.items() if arm.kind.control.items() <= own]
        if arm not in settings or arm in controls:
            return None
        return min(controls, key=lambda other: len(settings[other] ^ settings[arm]), default=None)

    @cached_property
    def _first_trials(self) -> dict[tuple[str, str], Trial]:
        cells = reversed(self.study.cells.items())
        return {(cell.architecture, cell.label): trials[0] for cell, trials in cells}

    def by_ordering(self, arm: Arm, target: str) -> dict[tuple[str, ...], Sample]:
        """A sample for each of the method's fixed orderings, or each of its single sources."""
        cells = self._fixed_cells.get((arm.architecture, arm.label, target), [])
        return {self.study.cells[cell][0].ordering: self.sample(cell) for cell in cells}

    @cached_property
    def _fixed_cells(self) -> dict[tuple[str, str, str], list[Cell]]:
        found: dict[tuple[str, str, str], list[Cell]] = {}
        for cell, trials in self.study.cells.items():
            if not trials[0].ordering_rule:
                found.setdefault((cell.architecture, cell.label, cell.target), []).append(cell)
        return found

    def _arm(self, cells: Iterable[Cell], ordering_rule: str) -> Arm:
        by_target: dict[str, list[Sample]] = {}
        for cell in cells:
            by_target.setdefault(cell.target, []).append(self.sample(cell))
        first = self.study.cells[cell][0]
        samples = {target: pooled(parts) for target, parts in by_target.items()}
        protocol, oracle = self.manifest.methods[first.label].protocol, self.rule.uses_target_labels
        names = (first.architecture, first.label, first.method)
        return Arm(*names, protocol, first.access, samples, ordering_rule, oracle)

    def selection(self, cell: Cell) -> Selection | None:
        return best_of(self.selection_scores(cell))

    def _sample(self, cell: Cell) -> Sample:
        trials, selection = self.study.cells[cell], self.selection(cell)
        runs, gaps = {}, Counter[str]()
        for trial in trials:
            if (status := self.study.status(trial)) != "done":
                gaps[status] += 1
            elif selection and trial.settings == selection.settings:
                runs[trial.seed] = [self._run(trial, selection)]
        return Sample(cell.target, trials[0].sources, runs, gaps)

    def _run(self, trial: Trial, selection: Selection) -> Run:
        study, scorer, record = self.study, self.study.scorer, self.study.record(trial.stages[-1])
        splits, output = unseen(WHOLE, record), self.rule.output(record, selection)
        whole, known = (scorer.rows(trial.target, trial.sources, part) for part in (WHOLE, splits))

        def spread(values: np.ndarray, blank: int) -> np.ndarray:
            full = np.full((len(whole), *values.shape[1:]), blank, values.dtype)
            full[np.searchsorted(whole, known)] = values
            return full

        def probabilities() -> np.ndarray:
            # Read again, as those of a large sweep would not fit in memory.
            found = scorer.predictions(study.record(trial.stages[-1]), known, output)
            return spread(found.probabilities(), 0)

        classes = spread(scorer.predictions(record, known, output).classes.astype(np.int16), -1)
        source_score = scorer.source_score(record, trial.sources, study.metric)
        return Run(trial, Predictions(classes, scorer.classes, probabilities), source_score)
