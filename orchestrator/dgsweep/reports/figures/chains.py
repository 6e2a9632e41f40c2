"""Figures of training: its epochs, its stages and their order."""

from collections.abc import Iterator
from statistics import fmean

import numpy as np
from matplotlib.ticker import MaxNLocator

from dgsweep.analysis import dynamics
from dgsweep.analysis.grid import ordering_names
from dgsweep.analysis.report import Report
from dgsweep.reports.figures.chart import COLOURS, Chart, add_legend, look_of, panels

_MAX_HEAT_MAPS = 8
_MAX_ANNOTATED_COLUMNS = 8


def learning_curves(report: Report) -> Iterator[Chart]:
    selected = report.selected
    curves = {arm: dynamics.mean_curve(selected, arm) for arm in selected.arms}
    shown = [each for each in report.architectures if any(len(curves[a]) for a in each.arms)]
    if not shown:
        return
    height = max(2.8, 0.2 * len(shown[0].arms) + 0.4)
    figure, grid = panels(len(shown), height, sharey=True)
    legend = {}
    for each, axes in zip(shown, grid, strict=True):
        for arm in each.arms:
            if len(curve := curves[arm]):
                look = look_of(selected, arm)
                look.update(marker=".", markersize=4, linewidth=1.2)
                [legend[arm.name]] = axes.plot(np.arange(len(curve)) + 1, curve, **look)
        axes.set(title=each.heading, xlabel="epoch")
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
        axes.grid()
    grid[0].set_ylabel("validation accuracy (%)")
    add_legend(figure, legend)
    caption = (
        "A trial's last stage, on that stage's own domains, while half of the runs still train."
    )
    yield Chart("curves", "details", "Learning curves", caption, figure)


def after_each_stage(report: Report) -> Iterator[Chart]:
    selected = report.selected
    for number, each in enumerate(report.architectures, start=1):
        means = {}
        for arm in each.sequential:
            paths = [
                p for run in arm.each_run() if (p := dynamics.trajectory(selected, run)) is not None
            ]
            if paths and (longest := max(map(len, paths))) > 1:
                means[arm] = np.mean([path for path in paths if len(path) == longest], axis=0)
        if not means:
            continue
        figure, grid = panels(len(means), height=2.5, across=5, sharey=True)
        legend = {}
        for (arm, scores), axes in zip(means.items(), grid, strict=True):
            stages = np.arange(len(scores)) + 1
            for place, line in enumerate(scores.T[:-1]):
                colour = COLOURS[place % 6]
                [legend[f"source {place + 1}"]] = axes.plot(
                    stages, line, ".-", color=colour, linewidth=1.2
                )
                axes.plot(place + 1, line[place], "o", color=colour)
            [legend["target"]] = axes.plot(stages, scores[:, -1], ".--", color="black")
            lost = dynamics.forgetting(selected, arm)
            forgets = f"\nforgetting {fmean(lost.values()):.1f}" if lost else ""
            axes.set(title=arm.name + forgets, xlabel="after stage", xticks=stages)
            axes.grid()
        grid[0].set_ylabel(f"{selected.study.metric.title} (%)")
        add_legend(figure, legend)
        caption = (
            "On validation and test rows, averaged over targets, orderings and seeds. A large dot"
            " marks the stage that trains on a source; forgetting is the fall from it to the end."
        )
        title = f"{each.architecture}: every domain after every stage"
        yield Chart(f"stages-{number}", "details", title, caption, figure)


def ordering_heat_maps(report: Report) -> Iterator[Chart]:
    targets = report.selected.targets[:_MAX_HEAT_MAPS]
    for number, each in enumerate(report.architectures, start=1):
        tables = {target: table for target in targets if (table := each.by_ordering(target)).rows}
        cells = {
            target: np.array(
                [[getattr(c, "mean", None) for c in row[2:]] for row in table.rows], float
            )
            for target, table in tables.items()
        }
        cells = {target: values for target, values in cells.items() if np.isfinite(values).any()}
        if not cells:
            continue
        reach = max(0.5, *(np.nanmax(np.abs(v - np.nanmean(v))) for v in cells.values()))
        methods, orderings = next(iter(cells.values())).shape
        longest = max(len(name) for table in tables.values() for name in table.header[2:])
        upright = longest > 5 or orderings > _MAX_ANNOTATED_COLUMNS
        figure, grid = panels(len(cells), 0.8 + 0.24 * methods + 0.07 * longest * upright, across=2)
        for (target, values), axes in zip(cells.items(), grid, strict=True):
            offsets = values - np.nanmean(values)
            image = axes.imshow(offsets, cmap="RdBu", vmin=-reach, vmax=reach, aspect="auto")
            axes.set_xticks(
                range(values.shape[1]), tables[target].header[2:], rotation=90 * upright
            )
            axes.set_yticks(range(methods), [str(row[0]) for row in tables[target].rows])
            axes.set_title(f"target {target}")
            axes.tick_params(length=0)
            axes.spines[:].set_visible(False)
            for y, x in np.argwhere(np.isfinite(values) & (orderings <= _MAX_ANNOTATED_COLUMNS)):
                colour = "white" if abs(offsets[y, x]) > 0.6 * reach else "black"
                axes.text(
                    x,
                    y,
                    f"{values[y, x]:.1f}",
                    ha="center",
                    va="center",
                    color=colour,
                    size=8,
                    in_layout=False,
                )
        figure.colorbar(image, ax=grid, label="points from the panel's mean", aspect=30)
        orderings_run = (
            report.selected.by_ordering(each.sequential[0], target) if each.sequential else {}
        )
        key = ordering_names(report.manifest.domains, orderings_run)[1]
        key = "The tables spell out the orderings." if "#" in key else key
        caption = f"{each.evaluation.describe()} {key}"
        yield Chart(
            f"orderings-{number}", "orderings", f"{each.architecture}: orderings", caption, figure
        )
