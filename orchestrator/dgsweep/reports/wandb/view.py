"""The saved W&B view that compares a sweep's methods."""

import wandb_workspaces.reports.v2 as panels
import wandb_workspaces.workspaces as workspaces
from wandb_workspaces.expr import And

from dgsweep.analysis.report import Report


def comparison_view(report: Report, entity: str, project: str) -> workspaces.Workspace:
    manifest, metric = report.manifest, report.manifest.metric.replace("-", "_")
    bars = [
        panels.BarPlot(
            title=f"{manifest.metric} by {field}",
            metrics=[metric],
            groupby=panels.Config(field),
            groupby_aggfunc="mean",
            groupby_rangefunc="stddev",
            max_bars_to_show=40,
            max_runs_to_show=1000,
        )
        for field in ("label", "architecture", "target", "ordering")
    ]
    tables = [panels.WeavePanelSummaryTable(table_name=f"tables/{t.key}") for t in report.summary]
    figures = panels.MediaBrowser(media_keys=["figures/methods"])
    return workspaces.Workspace(
        entity=entity,
        project=project,
        # A view's name may not hold emoji.
        name=f"dgsweep: {manifest.name.encode('ascii', 'replace').decode()}",
        sections=[
            workspaces.Section(name="Methods", panels=bars, is_open=True),  # type: ignore[arg-type]
            workspaces.Section(name="Summary", panels=[figures, *tables], is_open=True),
        ],
        runset_settings=workspaces.RunsetSettings(
            filters=And(
                workspaces.Config("sweep") == manifest.name,
                workspaces.Metric("JobType") != "trial",
            ),
            groupby=[workspaces.Config("architecture"), workspaces.Config("label")],
        ),
    )
