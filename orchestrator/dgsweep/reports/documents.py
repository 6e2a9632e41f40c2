"""A report in each of its formats, printed or written to a folder."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import yaml

from dgsweep.analysis.report import Outline
from dgsweep.analysis.winners import winning_sweeps
from dgsweep.files import write_whole
from dgsweep.reports.markdown import markdown
from dgsweep.reports.spreadsheet import tables_csv

if TYPE_CHECKING:
    from dgsweep.reports.figures.chart import Chart

FILE_NAMES = {
    "html": "report.html",
    "markdown": "report.md",
    "latex": "report.tex",
    "csv": "report.csv",
}
_WINNER_MARK = "# The settings that won this cell"


class Documents:
    def __init__(self, report: Outline) -> None:
        self._report = report

    def text(self, form: str, beside_figures: bool = False) -> str:
        if form == "html":
            from dgsweep.reports.html import html

            return html(self._report, self._charts)
        if form == "latex":
            from dgsweep.reports.latex import latex

            return latex(self._report, self._charts if beside_figures else ())
        return markdown(self._report) if form == "markdown" else tables_csv(self._report.tables)

    def write(self, folder: Path, forms: Sequence[str]) -> Iterator[Path]:
        """Yields the paths as they are written. The winners' sweep files go with any format."""
        for form in forms:
            write_whole(folder / FILE_NAMES[form], self.text(form, beside_figures=True).encode())
            yield folder / FILE_NAMES[form]
        if "latex" in forms and self._charts:
            for chart in self._charts:
                write_whole(folder / "figures" / f"{chart.key}.pdf", chart.image("pdf"))
            yield folder / "figures"
        if self._write_winners(folder / "winners"):
            yield folder / "winners"

    @cached_property
    def _charts(self) -> "list[Chart]":
        from dgsweep.reports.figures import charts

        return charts(self._report)

    def _winners(self) -> Iterator[tuple[str, str, dict[str, Any]]]:
        for prefix, report in self._report.parts:
            for name, sweep in winning_sweeps(report.evidence):
                yield report.evidence.rule, prefix + name, sweep

    def _write_winners(self, folder: Path) -> bool:
        # An earlier report's winner may since have lost. Files of the user's own are left alone.
        for old in folder.glob("*.yaml"):
            if old.read_bytes().startswith(_WINNER_MARK.encode()):
                old.unlink()
        taken: Counter[str] = Counter()
        for rule, name, sweep in self._winners():
            stem = re.sub(r"\W+", "-", name.casefold()).strip("-")[:60]
            taken[stem] += 1
            suffix = f".{taken[stem]}" if taken[stem] > 1 else ""
            text = yaml.safe_dump(
                sweep, sort_keys=False, default_flow_style=None, allow_unicode=True
            )
            comment = f"{_WINNER_MARK} (selection: {rule}).\n"
            write_whole(folder / f"{stem}{suffix}.yaml", (comment + text).encode())
        return bool(taken)
