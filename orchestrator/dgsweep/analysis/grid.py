"""Builds tables of scores, with a row for each arm and a column for each set of samples."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from dgsweep.analysis.evaluation import ONE_CLASS, Evaluation
from dgsweep.analysis.selected_runs import Arm, Sample
from dgsweep.analysis.statistics import Estimate
from dgsweep.analysis.table import Figure, ScoreCell, Table, header_of
from dgsweep.store.manifest import Ordering

NOT_RUN = "not run"
_LONGEST_HEADING = 24
CELLS_NOTE = "Cells: mean ± standard deviation (seeds)."


@dataclass(frozen=True)
class GridRow:
    name: str
    access: str
    # For each column, the samples whose mean it shows; None if the sweep has no such trials.
    cells: Sequence[Sequence[Sample] | None]


def grid(
    evaluation: Evaluation,
    key: str,
    title: str,
    columns: Sequence[str],
    rows: Sequence[GridRow],
    notes: Iterable[str] = (),
) -> Table:
    body: list[list[ScoreCell | str]] = [[row.name, row.access] for row in rows]
    for column in range(len(columns)):
        present = {at: cell for at, row in enumerate(rows) if (cell := row.cells[column])}
        bold = dict(zip(present, evaluation.level_with_best(list(present.values())), strict=True))
        for at, line in enumerate(body):
            line.append(
                evaluation.score_cell(present[at], bold[at])
                if at in present
                else ScoreCell(remark=NOT_RUN)
            )
    entries = [
        score_cell for line in body for score_cell in line if isinstance(score_cell, ScoreCell)
    ]
    legend = [evaluation.describe(), CELLS_NOTE]
    if any(score_cell.bold for score_cell in entries):
        legend.append("Bold: not distinguishable from the column's best (paired, Holm, 5%).")
    if any(ONE_CLASS in score_cell.remark for score_cell in entries):
        legend.append(f'"{ONE_CLASS}": a run predicts the same class for every row.')
    header = header_of(["method", "target access"], columns)
    return Table(
        key=key, title=title, header=header, rows=body, notes=[*legend, *notes], text_columns=2
    )


def grid_of_targets(
    evaluation: Evaluation, key: str, title: str, names: Mapping[Arm, str], notes: Iterable[str]
) -> Table:
    """A row for each arm, and a column for each target and for their mean."""
    targets = evaluation.selected.targets
    columns = [[target] for target in targets] + ([targets] if len(targets) > 1 else [])
    rows = [
        GridRow(name, arm.target_access, [[arm.samples[t] for t in column] for column in columns])
        for arm, name in names.items()
    ]
    headings = header_of([], targets, ["mean"])[: len(columns)]
    return grid(evaluation, key, title, headings, rows, notes)


def interval_text(estimate: Estimate | None, signed: bool = True) -> str:
    if estimate is None:
        return "–"
    if estimate.variance is None:
        return "unknown"
    low, high = clipped(estimate, signed)
    ends = map(_end_text, (low, high)) if signed else (f"{end:.1f}" for end in (low, high))
    return Figure(" to ".join(ends), low=low, high=high)


def _end_text(end: float) -> str:
    """Formats an interval's end, with a second decimal if one would hide its sign."""
    return f"{end:+.2f}".replace("-", "−") if 0 < abs(end) < 0.05 else signed_text(end)


def clipped(estimate: Estimate, signed: bool) -> tuple[float, float]:
    """The interval, within what a score or a gap between scores can be."""
    low, high = estimate.interval
    return max(low, -100 * signed), min(high, 100)


def signed_text(value: float) -> str:
    return Figure(f"{round(value, 1) or 0:+.1f}".replace("-", "−"), mean=value)


def ordering_names(domains: Sequence[str], orderings: Iterable[Ordering]) -> tuple[list[str], str]:
    """Short names for the orderings, and a note that explains them."""
    initials = {name: name[0].upper() for name in domains}
    if len(set(initials.values())) == len(domains) and all(map(str.isalpha, initials.values())):
        key = ", ".join(f"{letter}: {name}" for name, letter in initials.items())
        return ["".join(map(initials.__getitem__, each)) for each in orderings], f"{key}."
    spelt = [" > ".join(ordering) for ordering in orderings]
    if max(map(len, spelt), default=0) <= _LONGEST_HEADING:
        return spelt, ""
    numbers = {text: f"#{number}" for number, text in enumerate(dict.fromkeys(spelt), start=1)}
    return [numbers[text] for text in spelt], " ".join(f"{n}: {t}." for t, n in numbers.items())
