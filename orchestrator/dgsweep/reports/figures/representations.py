"""Figures of what a model attends to, and of its features."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes

from dgsweep.analysis.probes import features_of
from dgsweep.analysis.report import Report
from dgsweep.reports.figures.chart import COLOURS, WIDTH, Chart, add_legend, panels

_TEXTS = 2
_LINE_CHARACTERS = 122
_PERPLEXITY = 100
_EMBEDDED_TARGETS = 2

Attended = list[tuple[str, float]]


def attention(report: Report) -> Iterator[Chart]:
    """Draws the attention over two target texts after each stage, like SDA's Figure 3."""
    study = report.selected.study
    for number, each in enumerate(report.architectures, start=1):
        arms = sorted(each.sequential, key=lambda arm: arm.method != "ewc")
        trials = (run.trial for arm in arms for run in arm.each_run())
        trial = next((t for t in trials if all(map(study.has_record, t.stages))), None)
        by_stage = [study.attention(key, trial.target) for key in trial.stages] if trial else []
        if not trial or not by_stage[0]:
            continue
        # The first and last sample differ in label where the rows come sorted by it.
        picks = np.unique(np.linspace(0, len(by_stage[0]) - 1, _TEXTS).astype(int))
        lines: list[tuple[str, Attended]] = []
        for pick in picks:
            for domain, texts in zip(trial.ordering, by_stage, strict=True):
                wrapped = _wrapped(texts[pick])
                lines += [
                    ("" if at else f"after {domain}", line) for at, line in enumerate(wrapped)
                ]
            lines.append(("", []))
        figure, [axes] = panels(1, height=0.2 * len(lines) + 0.1)
        figure.set_figwidth(WIDTH)
        axes.set(xlim=(0, _LINE_CHARACTERS), ylim=(len(lines) - 1.4, -0.6), xticks=[])
        axes.set_yticks(range(len(lines)), [label for label, _ in lines])
        axes.tick_params(length=0)
        axes.spines[:].set_visible(False)
        for place, (_, line) in enumerate(lines):
            _shade(axes, line, place)
        caption = (
            f"Two {trial.target} texts, unseen by {trial.label} (seed {trial.seed}). Darker words"
            " get more of the text's attention."
        )
        title = f"{each.architecture}: attention after each stage"
        yield Chart(f"attention-{number}", "details", title, caption, figure, quotes_text=True)


def embeddings(report: Report) -> Iterator[Chart]:
    """Draws t-SNE maps of an encoder's features, as the causal paper's Figure 5 does."""
    selected = report.selected
    for number, each in enumerate(report.architectures, start=1):
        own = next((arm for arm in each.arms if arm.kind.drawn_features), None)
        plain = (own and selected.baseline(own)) or each.arms[0]
        views = [(plain, "features", "h")]
        views += [(own, *view) for view in own.kind.drawn_features.items()] if own else []
        shown = [
            (f"{target}: {arm.name}, {symbol}", features)
            for target in selected.targets[-_EMBEDDED_TARGETS:]
            for arm, name, symbol in views
            for run in arm.samples[target].each_run()[:1]
            if (features := features_of(selected, run, name)) and features.in_target.sum() > 4
        ]
        if not shown:
            continue
        from sklearn.manifold import TSNE

        figure, grid = panels(len(shown), height=3.0)
        legend = {}
        for (title, features), axes in zip(shown, grid, strict=True):
            values, labels = (
                features.values[features.in_target],
                features.labels[features.in_target],
            )
            perplexity = min(_PERPLEXITY, (len(values) - 1) / 3)
            points = TSNE(perplexity=perplexity, init="random", random_state=0).fit_transform(
                values
            )
            for label in np.unique(labels):
                look: dict[str, Any] = {
                    "s": 7,
                    "color": COLOURS[label % len(COLOURS)],
                    "alpha": 0.7,
                    "linewidths": 0,
                }
                legend[selected.manifest.labels[label]] = axes.scatter(
                    *points[labels == label].T, **look
                )
            probe = f"domain probe {features.domain_probe():.0f}%"
            chance = f"(chance {100 / len(np.unique(features.domains)):.0f}%)"
            axes.set(title=title, xlabel=f"{probe}\n{chance}", xticks=[], yticks=[])
        add_legend(figure, legend)
        caption = (
            f"t-SNE of the target's sample at perplexity {perplexity:.0f}, first seed. The probe is"
            " a linear classifier that tells the sources and the target apart from these features."
        )
        yield Chart(
            f"features-{number}", "details", f"{each.architecture}: features", caption, figure
        )


def _wrapped(text: Attended) -> list[Attended]:
    """Lines of words, with weights as shares of the largest."""
    lines: list[Attended] = [[]]
    most = max(weight for _, weight in text) or 1
    for word, weight in text:
        if sum(len(other) + 1 for other, _ in lines[-1]) + len(word) > _LINE_CHARACTERS:
            lines.append([])
        lines[-1].append((word, weight / most))
    return lines


def _shade(axes: Axes, line: Attended, place: int) -> None:
    column = 0
    for word, share in line:
        box = {"facecolor": colormaps["Oranges"](0.7 * share), "edgecolor": "none", "pad": 1}
        axes.text(
            column, place, word, family="monospace", size=8, va="center", bbox=box, in_layout=False
        )
        column += len(word) + 1
