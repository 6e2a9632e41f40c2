"""A report's figures. Each is drawn only if the sweep has something to put in it."""

from dataclasses import replace

from dgsweep.analysis.report import Outline
from dgsweep.reports.figures import chains, representations, scores
from dgsweep.reports.figures.chart import Chart, styled

_KINDS = (
    scores.method_comparison,
    scores.by_domain,
    scores.against_time,
    chains.learning_curves,
    chains.after_each_stage,
    chains.ordering_heat_maps,
    representations.attention,
    representations.embeddings,
)


def charts(whole: Outline) -> list[Chart]:
    with styled():
        return [
            replace(chart, key=prefix + chart.key, section=prefix + chart.section)
            for prefix, report in whole.parts
            for kind in _KINDS
            for chart in kind(report)
        ]
