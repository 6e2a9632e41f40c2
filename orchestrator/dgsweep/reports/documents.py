"""A report in each of its formats, printed or written to a folder."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import yaml

from dgsweep.analysis.report import Outline
from dgsweep.analysis.winners import winning_sweeps
from dgsweep.outputs import check_replaceable, remove_output, write_output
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
_FIGURES, _WINNERS = "figures", "winners"


def check_report_folder(folder: Path) -> None:
    """Refuses a folder in which a report that is yet to be made could replace a user's file."""
    check_replaceable(folder / name for name in FILE_NAMES.values())
    check_replaceable([*folder.glob(f"{_FIGURES}/*.pdf"), *folder.glob(f"{_WINNERS}/*.yaml")])


def write_report(folder: Path, files: Mapping[str, bytes]) -> list[Path]:
    """Writes files by their paths in the folder, or none if any would replace a user's.

    Returns the files and subfolders written.
    """
    contents = {folder / name: content for name, content in files.items()}
    check_replaceable(contents)
    for path, content in contents.items():
        write_output(path, content)
    # An earlier report's winner may since have lost, and its figures go with its LaTeX.
    earlier = list(folder.glob(f"{_WINNERS}/*.yaml"))
    if FILE_NAMES["latex"] in files:
        earlier += folder.glob(f"{_FIGURES}/*.pdf")
    for path in set(earlier) - contents.keys():
        remove_output(path)
    return list(dict.fromkeys(folder / Path(name).parts[0] for name in files))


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

    def write(self, folder: Path, forms: Sequence[str]) -> list[Path]:
        """Returns the paths written. The winners' sweep files go with any format."""
        check_replaceable(folder / FILE_NAMES[form] for form in forms)
        files = {FILE_NAMES[form]: self.text(form, beside_figures=True).encode() for form in forms}
        if "latex" in forms:
            files |= {f"{_FIGURES}/{chart.key}.pdf": chart.image("pdf") for chart in self._charts}
        return write_report(folder, files | dict(self._winner_files()))

    @cached_property
    def _charts(self) -> "list[Chart]":
        from dgsweep.reports.figures import charts

        return charts(self._report)

    def _winners(self) -> Iterator[tuple[str, str, dict[str, Any]]]:
        for prefix, report in self._report.parts:
            for name, sweep in winning_sweeps(report.selected):
                yield report.selected.rule.name, prefix + name, sweep

    def _winner_files(self) -> Iterator[tuple[str, bytes]]:
        taken: Counter[str] = Counter()
        for rule, name, sweep in self._winners():
            stem = re.sub(r"\W+", "-", name.casefold()).strip("-")[:60]
            taken[stem] += 1
            suffix = f".{taken[stem]}" if taken[stem] > 1 else ""
            text = yaml.safe_dump(
                sweep, sort_keys=False, default_flow_style=None, allow_unicode=True
            )
            comment = f"# The settings that won this cell (selection: {rule}).\n"
            yield f"{_WINNERS}/{stem}{suffix}.yaml", (comment + text).encode()
