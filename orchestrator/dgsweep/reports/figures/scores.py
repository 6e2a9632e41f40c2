"""Figures of final scores."""

from collections.abc import Iterator
from statistics import fmean
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, NullFormatter

from dgsweep.analysis.comparisons import against_baselines
from dgsweep.analysis.dynamics import training_seconds
from dgsweep.analysis.evaluation import Evaluation
from dgsweep.analysis.grid import clipped
from dgsweep.analysis.report import Report
from dgsweep.analysis.statistics import Estimate
from dgsweep.reports.figures.chart import COLOURS, MARKERS, Chart, add_legend, look_of, panels

_METHODS_BY_DOMAIN = 4
_MAX_DOMAINS = 30


def method_comparison(report: Report) -> Iterator[Chart]:
    selected = report.selected
    evaluation = Evaluation(selected, selected.arms)
    scores = {
        arm: found for arm in selected.arms if (found := evaluation.estimate(arm.samples.values()))
    }
    if not scores:
        return
    networks = _networks(report)
    arms = sorted(scores, key=lambda arm: (-networks.index(arm.architecture), scores[arm].value))
    gaps = {
        c.arm: c
        for each in report.architectures
        for c in against_baselines(each.evaluation, each.arms)
    }
    figure, grid = panels(2 if gaps else 1, height=0.9 + 0.23 * len(arms), sharey=True)
    left, right = grid[0], grid[-1]
    for place, arm in enumerate(arms):
        colour = COLOURS[networks.index(arm.architecture) % len(COLOURS)]
        _interval(left, scores[arm], place, colour, filled=True, signed=False)
        if gap := gaps.get(arm):
            _interval(right, gap.gap, place, colour, gap.is_real, signed=True)
            spot: dict[str, Any] = {
                "xy": (1.01, place),
                "xycoords": ("axes fraction", "data"),
                "va": "center",
            }
            right.annotate(f"vs {gap.other.name}", color="#566170", fontsize=8, **spot)
    names = [selected.full_name(arm) for arm in arms]
    left.set_yticks(range(len(arms)), names)
    left.set(
        xlabel=f"mean {evaluation.metric.title} on unseen targets (%)", ylim=(-0.7, len(arms) - 0.3)
    )
    for axes in grid:
        axes.grid()
    caption = evaluation.describe()
    caption += " Bars are 95% intervals over seeds and test rows; one seed has none."
    if gaps:
        right.set_xlabel("gap to the baseline (points)")
        right.axvline(0, color="#444444", linewidth=0.8)
        caption += " Gaps are paired; a filled one is significant after Holm's correction."
    yield Chart("methods", "scores", "Methods compared", caption, figure, leads=True)


def by_domain(report: Report) -> Iterator[Chart]:
    """Draws the leading methods' scores on each target, as the causal paper's Figure 4 does."""
    targets = report.selected.targets[:_MAX_DOMAINS]
    for number, each in enumerate(report.architectures, start=1):
        means = {
            arm: m
            for arm in each.arms
            if (m := each.evaluation.mean(arm.samples.values())) is not None
        }
        if len(targets) < 2 or not means:
            continue
        best, *others = sorted(means, key=means.__getitem__, reverse=True)
        ranked = filter(None, (report.selected.baseline(best), best, *others))
        arms = [arm for arm in dict.fromkeys(ranked) if arm in means][:_METHODS_BY_DOMAIN]
        figure, [axes] = panels(1, height=2.8)
        legend = {}
        for index, arm in enumerate(arms):
            found = list(
                filter(None, (each.evaluation.estimate([arm.samples[t]]) for t in targets))
            )
            places = np.arange(len(targets)) + 0.16 * (index - (len(arms) - 1) / 2)
            ends = [clipped(e, signed=False) if e.parts else (e.value, e.value) for e in found]
            margins = np.abs(np.transpose(ends) - [estimate.value for estimate in found])
            colour = look_of(report.selected, arm)["color"]
            look: dict[str, Any] = {
                "fmt": MARKERS[index],
                "color": colour,
                "markersize": 4.5,
                "linewidth": 1,
            }
            legend[arm.name] = axes.errorbar(places, [e.value for e in found], margins, **look)
        tilt: dict[str, Any] = {"rotation": 35, "ha": "right"} if len(targets) > 6 else {}
        axes.set_xticks(range(len(targets)), targets, **tilt)
        axes.set(ylabel=f"{each.evaluation.metric.title} (%)", xlim=(-0.5, len(targets) - 0.5))
        axes.grid(axis="y")
        add_legend(figure, legend)
        caption = f"{each.evaluation.describe()} The leading methods. Any bars are 95% intervals."
        yield Chart(
            f"domains-{number}",
            "scores",
            f"{each.heading}: each unseen domain",
            caption,
            figure,
        )


def against_time(report: Report) -> Iterator[Chart]:
    """Draws each arm's score against its training time, as the SDA paper's Figure 4 does."""
    selected = report.selected
    evaluation = Evaluation(selected, selected.arms)
    scores = {
        arm: m for arm in selected.arms if (m := evaluation.mean(arm.samples.values())) is not None
    }
    if len(scores) < 2:
        return
    names, networks = list(dict.fromkeys(arm.name for arm in selected.arms)), _networks(report)
    figure, [axes] = panels(1, height=max(3.2, 0.2 * (len(names) + len(networks)) + 0.5))
    legend: dict[str, Line2D] = {}
    several = len(selected.architectures) > 1
    for arm, score in scores.items():
        colour, turn = look_of(selected, arm)["color"], names.index(arm.name) // len(COLOURS)
        shape = networks.index(arm.architecture) if several else turn
        marker, fill = MARKERS[shape % len(MARKERS)], "none" if several and turn else colour
        seconds = fmean(training_seconds(selected, arm).values())
        [dot] = axes.plot(seconds, score, marker, color=colour, markerfacecolor=fill)
        legend.setdefault(arm.name, dot)
    for shape, name in enumerate(networks if several else []):
        marker = MARKERS[shape % len(MARKERS)]
        legend[f"{name} "] = Line2D(
            [], [], marker=marker, color="black", fillstyle="none", linestyle=""
        )
    axes.set(
        xscale="log",
        xlabel="training time of one trial (s)",
        ylabel=f"mean {evaluation.metric.title} (%)",
    )
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 3, 5, 7)))
    axes.xaxis.set_major_formatter("{x:g}")
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.grid()
    add_legend(figure, legend)
    caption = f"{evaluation.describe()} A trial's time is that of all its stages, shared or not."
    yield Chart("time", "details", "Score against training time", caption, figure)


def _networks(report: Report) -> list[str]:
    return list(dict.fromkeys(arm.architecture for arm in report.selected.arms))


def _interval(
    axes: Axes, estimate: Estimate, place: int, colour: str, filled: bool, signed: bool
) -> None:
    if estimate.variance is not None:
        axes.hlines(place, *clipped(estimate, signed), color=colour, linewidth=1.4)
    face = colour if filled else "white"
    axes.plot(estimate.value, place, "o", color=colour, markerfacecolor=face, markersize=5)
