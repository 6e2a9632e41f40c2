"""A figure with its caption, and the look that all figures share."""

import contextlib
import io
import math
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.text import Text
from matplotlib.ticker import FixedLocator

from dgsweep.analysis.selected_runs import Arm, SelectedRuns
from dgsweep.wording import printable

# Okabe and Ito's colours, which people with colour blindness can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#444444", "#999999")
MARKERS = "os^Dv<>P"
WIDTH = 9.5
_STYLE: Any = {
    "font.size": 9,
    "axes.titlesize": 9.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "grid.color": "#e4e8ec",
    "axes.axisbelow": True,
    "legend.frameon": False,
    # Users' names stay text, dollar signs and all.
    "text.parse_math": False,
    # The browser sets an SVG's text, in any script that it has a font for.
    "svg.fonttype": "none",
    "svg.hashsalt": "dgsweep",
    "pdf.fonttype": 42,
}


@dataclass(frozen=True)
class Chart:
    key: str
    # The key of the report's section that shows it.
    section: str
    title: str
    caption: str
    figure: Figure
    # Whether it goes before its section's tables.
    leads: bool = False
    quotes_text: bool = False

    def __post_init__(self) -> None:
        for axis in self.figure.findobj(Axis):
            # Named ticks are made anew from their formatter whenever they are drawn.
            if isinstance(axis.get_major_locator(), FixedLocator):
                axis.set_ticklabels([printable(tick.get_text()) for tick in axis.get_ticklabels()])
        for text in self.figure.findobj(Text):
            text.set_text(printable(text.get_text()))

    def image(self, form: str) -> bytes:
        data = io.BytesIO()
        with styled():
            self.figure.savefig(data, format=form, dpi=150)
        # The layout is settled now, and working it out is half the cost of drawing.
        self.figure.set_layout_engine("none")
        return data.getvalue()


@contextlib.contextmanager
def styled() -> Iterator[None]:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|constrained_layout not applied")
        yield


def panels(count: int, height: float, across: int = 4, **options: Any) -> tuple[Figure, list[Axes]]:
    """Returns a figure and its `count` panels. `height` is that of one row of panels."""
    columns = min(count, across)
    rows = math.ceil(count / columns)
    figure = Figure(
        figsize=(WIDTH if columns > 1 else 0.75 * WIDTH, rows * height), layout="constrained"
    )
    axes = list(figure.subplots(rows, columns, squeeze=False, **options).flat)
    for spare in axes[count:]:
        spare.remove()
    return figure, axes[:count]


def look_of(selected: SelectedRuns, arm: Arm) -> dict[str, Any]:
    """Returns a method's colour and line style, which are the same in every figure."""
    number = list(dict.fromkeys(each.name for each in selected.arms)).index(arm.name)
    turn = number // len(COLOURS)
    return {"color": COLOURS[number % len(COLOURS)], "linestyle": ("-", "--", ":")[turn % 3]}


def add_legend(figure: Figure, entries: dict[str, Any]) -> None:
    figure.legend(list(entries.values()), list(entries), loc="outside right upper")
