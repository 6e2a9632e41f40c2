"""The papers' tables, laid out from their published values with ours beside them."""

import csv
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from importlib.resources import files

from dgsweep.analysis import policies
from dgsweep.analysis.evaluation import Evaluation, cell_of
from dgsweep.analysis.grid import GridRow, grid
from dgsweep.analysis.llm_notes import llm_notes
from dgsweep.analysis.papers.notes import CAPTIONS, ERRATA, differences
from dgsweep.analysis.scores import WHOLE
from dgsweep.analysis.selected_runs import Arm, Sample, SelectedRuns
from dgsweep.analysis.table import ScoreCell, Table
from dgsweep.datasets.splits import Split
from dgsweep.wording import shown_name
from dgsweep_trainers.catalog import METHODS
from dgsweep_trainers.metrics import ACCURACY

_DOMAINS = {"B": "books", "D": "dvd", "E": "electronics", "K": "kitchen"}
_POLICIES = {
    "best-order": policies.BEST,
    "best-source": policies.BEST,
    "anti-curriculum": policies.ANTI_CURRICULUM_ORACLE,
}
_SUITES = {("causal", "2"): "diverse", ("causal", "4"): "amazon-full"}
_AVERAGE, _IMPROVEMENT = "average", "Improvement"


@dataclass(frozen=True)
class Printed:
    """One number in a paper."""

    paper: str
    table: str
    method: str
    architecture: str
    target: str
    ordering_or_sources: str
    accuracy: str

    @property
    def place(self) -> tuple[str, str]:
        """The names of its row and its column in our table."""
        if self.paper == "causal":
            return self.method, self.target
        if self.table == "II":
            is_own = self.architecture == "own"
            return self.method + ("" if is_own else f"-{self.architecture}"), self.target
        if len(self.ordering) > 1:
            return self.method, f"{self.architecture} {self.ordering_or_sources}"
        return (
            f"Single {self.ordering_or_sources}" if self.ordering else self.method
        ), self.architecture

    @property
    def ordering(self) -> tuple[str, ...]:
        letters = self.ordering_or_sources
        return tuple(map(_DOMAINS.__getitem__, letters)) if set(letters) <= set(_DOMAINS) else ()

    @property
    def sources(self) -> set[str]:
        if "+" in self.ordering_or_sources:
            return {_DOMAINS.get(name, name) for name in self.ordering_or_sources.split("+")}
        return set(_DOMAINS.values()) - {self.target}


@cache
def published() -> dict[tuple[str, str], list[Printed]]:
    tables: dict[tuple[str, str], list[Printed]] = {key: [] for key in CAPTIONS}
    text = files(__package__).joinpath("published.csv").read_text(encoding="utf-8")
    for row in csv.DictReader(text.splitlines()):
        tables[row["paper"], row["table"]].append(Printed(**row))
    return tables


def paper_tables(selected: SelectedRuns) -> Iterator[Table]:
    """Yields each of the papers' tables for which the sweep has the data and at least one cell."""
    has_test_rows = (selected.study.scorer.splits == Split.TEST).any()
    has_llm = any(arm.method == "llm" for arm in selected.arms)
    for key, numbers in published().items():
        # Without the full suite, Table 4 still has its column for books.
        has_books = key == ("causal", "4") and has_llm and selected.manifest.data == "amazon"
        if selected.manifest.data != _SUITES.get(key, "amazon") and not has_books:
            continue
        arms = {number: arm for number in numbers if (arm := _arm(selected, number))}
        splits = (Split.TEST,) if key[0] == "sda" and has_test_rows else WHOLE
        evaluation = Evaluation(selected, set(arms.values()), splits, ACCURACY)
        if table := _table(evaluation, key, numbers, arms):
            yield table


def _arm(selected: SelectedRuns, number: Printed) -> Arm | None:
    method, _, ablation = number.method.lower().partition(" w/o ")
    method = "llm" if method.startswith("chatgpt") else {"comb": "combined"}.get(method, method)
    kind = "encoder" if number.paper == "causal" else number.architecture.lower()
    for label, setup in selected.manifest.setups.items():
        if setup.name == kind or kind == "own" or method == "llm":
            settings: dict[str, object] = {"adapt": True} if kind == "own" else {}
            if method == "causal":
                settings = {"without": ablation or "nothing"}
            elif method == "llm":
                settings = {"shots": 0 if "zero" in number.method else 3}
            found = selected.find(label, method, **settings)
            if found := found or (selected.find(label, "erm") if ablation == "both" else None):
                return found
    return None


def _table(
    evaluation: Evaluation, key: tuple[str, str], numbers: list[Printed], arms: dict[Printed, Arm]
) -> Table | None:
    under = cache(lambda arm, policy: policies.under_policy(evaluation, arm, policy))
    cells: dict[tuple[str, str], list[Sample] | None] = {}
    access: dict[str, str] = {}
    for number, planned in arms.items():
        policy = _POLICIES.get(number.ordering_or_sources)
        arm = under(planned, policy) if policy and not planned.protocol.is_pooled else planned
        sample = arm and arm.samples.get(number.target)
        if arm and sample and number.ordering:
            sample = evaluation.selected.by_ordering(arm, number.target).get(number.ordering)
        if arm and sample and set(sample.sources) == number.sources:
            cells[number.place], access[number.place[0]] = [sample], arm.target_access
    if not cells:
        return None
    names, columns = (list(dict.fromkeys(n.place[axis] for n in numbers)) for axis in (0, 1))
    for name in names:
        parts = [cells.get((name, column)) for column in columns if column != _AVERAGE]
        cells[name, _AVERAGE] = [part[0] for part in parts if part] if all(parts) else None
    rows = [
        GridRow(n, access.get(n, "–"), [cells.get((n, column)) for column in columns])
        for n in names
    ]
    used = [
        run.trial for cell in cells.values() for sample in cell or [] for run in sample.each_run()
    ]
    setups = {trial.architecture: trial.settings.values for trial in used}
    notes = [
        "[Brackets]: the published value.",
        *differences(evaluation.selected.manifest, key, setups),
    ]
    notes += _variants(evaluation.selected, arms)
    notes += llm_notes(evaluation.selected) if key == ("causal", "4") else []
    title = f"{'SDA' if key[0] == 'sda' else 'Causal'} paper, Table {key[1]}: {CAPTIONS[key]}"
    table = grid(evaluation, "-".join(key), title, columns, rows, notes + ERRATA.get(key, []))

    values = {number.place: float(number.accuracy) for number in numbers}
    stand_ins = _stand_ins(evaluation.selected, arms)
    for name, line in zip(names, table.rows, strict=True):
        for at, column in enumerate(columns, start=table.text_columns):
            score_cell = line[at]
            if name == _IMPROVEMENT:
                score_cell = _improvement(
                    evaluation, cells.get(("Causal", column)), cells.get(("EQRM", column))
                )
            assert isinstance(score_cell, ScoreCell)
            line[at] = replace(score_cell, published=values.get((name, column)))
        line[0] = stand_ins.get(name, name)
    return table


def _stand_ins(selected: SelectedRuns, arms: dict[Printed, Arm]) -> dict[str, str]:
    """Names for the rows in which another language model takes the place of the paper's."""
    names = {}
    for number, arm in arms.items():
        if arm.method == "llm":
            model = selected.manifest.methods[arm.label].fixed["model"] or "a searched model"
            names[number.place[0]] = f"{shown_name(model)}, in place of {number.method}"
    return names


def _variants(selected: SelectedRuns, arms: dict[Printed, Arm]) -> list[str]:
    """Names what stands in for a method when it is not simply that method."""
    notes: dict[str, None] = {}
    for number, arm in arms.items():
        usual, fixed = (
            METHODS[arm.method]().model_dump(),
            selected.manifest.methods[arm.label].fixed,
        )
        own = [
            f"{name} {'searched' if value is None else value}"
            for name, value in fixed.items()
            if value != usual[name] and name != "without"
        ]
        if own and arm.method != "llm":
            notes[f"{number.method} is {arm.label}, with {', '.join(own)}."] = None
        ran = len(selected.by_ordering(arm, number.target))
        if number.ordering_or_sources == "best-order" and 0 < ran < 6:
            notes[f"The best order is of the {ran} that were run, not of all 6."] = None
    return list(notes)


def _improvement(
    evaluation: Evaluation, causal: list[Sample] | None, eqrm: list[Sample] | None
) -> ScoreCell:
    ours, theirs = (evaluation.by_seed(side) if side else {} for side in (causal, eqrm))
    return cell_of([ours[seed] - theirs[seed] for seed in ours if seed in theirs])
