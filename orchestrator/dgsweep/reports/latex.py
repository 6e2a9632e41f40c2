"""Reports as LaTeX. Each table is a float that needs only array, booktabs and graphicx."""

from collections.abc import Sequence

from dgsweep.analysis.report import Outline
from dgsweep.analysis.table import ScoreCell, Table
from dgsweep.reports.figures.chart import Chart
from dgsweep.wording import printable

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
\usepackage{lmodern, array, booktabs, graphicx}
\usepackage[a4paper, margin=18mm]{geometry}
\setlength{\parindent}{0pt}
\begin{document}"""
# Shrinks a table only if it is wider than the line.
_FIT = r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"
_WIDE, _WIDEST = 8, 12
_LONG_TEXT = 30
_WRAPPING = r">{\raggedright\arraybackslash}p{0.24\linewidth}"
_ROWS_PER_FLOAT = 18


def latex(report: Outline, charts: Sequence[Chart] = ()) -> str:
    """Returns the whole document. It expects each of `charts` as figures/KEY.pdf."""
    blocks = [_PREAMBLE, rf"\section*{{{_escaped(report.title)}}}"]
    blocks.append(rf"\textbf{{{_escaped(report.answer.headline)}}}")
    blocks.append(_escaped(" ".join([*report.answer.details, report.data])))
    for section in report.sections:
        floats = [
            *map(_table, section.tables),
            *(_figure(c) for c in charts if c.section == section.key),
        ]
        # LaTeX holds only so many floats at once.
        blocks += [each if at % 12 else f"{each}\n\\clearpage" for at, each in enumerate(floats, 1)]
        blocks.append(r"\clearpage")
    return "\n\n".join([*blocks, r"\end{document}"]) + "\n"


def _table(table: Table) -> str:
    """A table too large for a page at a legible size continues in further floats."""
    words, numbers = list(range(table.text_columns)), range(table.text_columns, len(table.header))
    across = len(numbers) if len(numbers) <= _WIDEST else _WIDE
    parts = [
        (table.rows[top : top + _ROWS_PER_FLOAT], [*words, *numbers[left : left + across]])
        for left in range(0, len(numbers), across)
        for top in range(0, len(table.rows), _ROWS_PER_FLOAT)
    ]
    return "\n\n".join(_float(table, *part, first=not at) for at, part in enumerate(parts))


def _float(table: Table, rows: list[list[ScoreCell | str]], columns: list[int], first: bool) -> str:
    numbers = len(columns) - table.text_columns
    stacked = numbers >= _WIDE
    ending = r" \\ \addlinespace" if stacked else r" \\"
    headings = [table.header[at].split(" ", 1) if stacked else [table.header[at]] for at in columns]
    # Long words wrap, so that they do not shrink the whole table.
    longest = [max(len(str(row[at])) for row in rows) for at in range(table.text_columns)]
    sides = "".join(_WRAPPING if length > _LONG_TEXT else "l" for length in longest) + "r" * numbers
    lines = [
        r"\begin{table}[!htbp]",
        rf"\caption{{{_escaped(table.title)}{'' if first else ' (continued)'}}}",
        *([rf"\label{{tab:{table.key}}}"] if first else []),
        rf"\smallskip\centering\small\setlength{{\tabcolsep}}{{{2 if stacked else 4}pt}}{_FIT}",
        rf"\begin{{tabular}}{{{sides}}}",
        r"\toprule",
        " & ".join(_stack(list(map(_escaped, parts))) for parts in headings) + r" \\",
        r"\midrule",
        *(" & ".join(_cell(row[at], stacked) for at in columns) + ending for row in rows),
        r"\bottomrule",
        r"\end{tabular}}",
        rf"\par\smallskip\parbox{{\linewidth}}{{\footnotesize {_escaped(' '.join(table.notes))}}}",
        r"\end{table}",
    ]
    return "\n".join(lines)


def _stack(lines: list[str]) -> str:
    if len(lines) == 1:
        return lines[0]
    return r"\begin{tabular}[t]{@{}r@{}}" + r"\\[-2pt]".join(lines) + r"\end{tabular}"


def _cell(cell: ScoreCell | str, stacked: bool) -> str:
    if isinstance(cell, str):
        return _escaped(cell)
    figure = rf"\textbf{{{_escaped(cell.figure)}}}" if cell.bold else _escaped(cell.figure)
    small = [rf"{{\scriptsize {_escaped(part)}}}" for part in (cell.detail, cell.aside) if part]
    return _stack([figure, *small]) if stacked else "~".join([figure, *small])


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
    return printable(" ".join(text.split())).translate(_ESCAPES)
