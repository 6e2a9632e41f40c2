"""Reports as LaTeX. Each table is a float that needs only booktabs and graphicx."""

from collections.abc import Sequence

from dgsweep.analysis.report import Report
from dgsweep.analysis.table import Entry, Table
from dgsweep.reports.figures.chart import Chart

_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {character: f"{{{character}}}" for character in "[]*"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        '"': r"\textquotedbl{}",
        "±": r"$\pm$",
        "−": "$-$",
        "–": "--",
    }
)
_PREAMBLE = r"""\documentclass{article}
\usepackage[T1]{fontenc}
\usepackage{lmodern, booktabs, graphicx}
\usepackage[a4paper, margin=18mm]{geometry}
\setlength{\parindent}{0pt}
\begin{document}"""
# Shrinks a table only if it is wider than the line.
_FIT = r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"
_WIDE = 8
_ROWS_PER_FLOAT = 45


def latex(report: Report, charts: Sequence[Chart] = ()) -> str:
    """`charts` are expected as figures/KEY.pdf."""
    blocks = [_PREAMBLE, rf"\section*{{{_escaped(report.title)}}}"]
    blocks.append(rf"\textbf{{{_escaped(report.answer.headline)}}}")
    blocks.append(_escaped(" ".join([*report.answer.details, report.data])))
    for section in report.sections:
        floats = [
            *map(_table, section.tables),
            *(_figure(c) for c in charts if c.section == section.key),
        ]
        # LaTeX holds only so many floats at once.
        blocks += [block + "\n\\clearpage" * (at % 12 == 0) for at, block in enumerate(floats, 1)]
        blocks.append(r"\clearpage")
    return "\n\n".join([*blocks, r"\end{document}"]) + "\n"


def _table(table: Table) -> str:
    starts = range(0, len(table.rows), _ROWS_PER_FLOAT)
    return "\n\n".join(_float(table, start) for start in starts)


def _float(table: Table, start: int) -> str:
    numbers = len(table.header) - table.text_columns
    rows = table.rows[start : start + _ROWS_PER_FLOAT]
    stacked = numbers >= _WIDE
    ending = r" \\ \addlinespace" if stacked else r" \\"
    lines = [
        r"\begin{table}[!htbp]",
        rf"\caption{{{_escaped(table.title)}{' (continued)' * bool(start)}}}",
        *([] if start else [rf"\label{{tab:{table.key}}}"]),
        rf"\smallskip\centering{_FIT}",
        rf"\begin{{tabular}}{{{'l' * table.text_columns}{'r' * numbers}}}",
        r"\toprule",
        " & ".join(map(_escaped, table.header)) + r" \\",
        r"\midrule",
        *(" & ".join(_cell(cell, stacked) for cell in row) + ending for row in rows),
        r"\bottomrule",
        r"\end{tabular}}",
        rf"\par\smallskip\parbox{{\linewidth}}{{\footnotesize {_escaped(' '.join(table.notes))}}}",
        r"\end{table}",
    ]
    return "\n".join(lines)


def _cell(cell: Entry | str, stacked: bool) -> str:
    if isinstance(cell, str):
        return _escaped(cell)
    figure = rf"\textbf{{{_escaped(cell.figure)}}}" if cell.bold else _escaped(cell.figure)
    small = [rf"{{\scriptsize {_escaped(part)}}}" for part in (cell.detail, cell.aside) if part]
    if stacked and small:
        return (
            r"\begin{tabular}[t]{@{}r@{}}" + r"\\[-2pt]".join([figure, *small]) + r"\end{tabular}"
        )
    return "~".join([figure, *small])


def _figure(chart: Chart) -> str:
    size = r"width=\linewidth, height=0.85\textheight, keepaspectratio"
    lines = [
        r"\begin{figure}[!htbp]\centering",
        rf"\includegraphics[{size}]{{figures/{chart.key}.pdf}}",
        rf"\caption{{{_escaped(f'{chart.title}. {chart.caption}')}}}",
        r"\end{figure}",
    ]
    return "\n".join(lines)


def _escaped(text: str) -> str:
    return " ".join(text.split()).translate(_ESCAPES)
