"""A report's figures. Each is drawn only if the sweep has something to put in it."""

from dgsweep.analysis.report import Report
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


def charts(report: Report) -> list[Chart]:
    with styled():
        return [chart for kind in _KINDS for chart in kind(report)]
