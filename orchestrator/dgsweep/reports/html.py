"""Reports as one HTML page that needs no other file, no script and no network."""

import base64
from collections.abc import Sequence

import jinja2

from dgsweep.analysis.report import Outline
from dgsweep.reports.figures.chart import Chart
from dgsweep.wording import printable


def html(report: Outline, charts: Sequence[Chart]) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("dgsweep.reports", "."),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters["image"] = lambda chart: base64.b64encode(chart.image("svg")).decode()
    return printable(environment.get_template("page.html").render(report=report, charts=charts))
