"""The saved W&B view that compares a sweep's methods."""

import re
from dataclasses import dataclass

import wandb_workspaces.reports.v2 as panels
import wandb_workspaces.workspaces as workspaces
from wandb_workspaces.expr import And
from wandb_workspaces.workspaces.errors import SpecVersionError

from dgsweep.hashing import digest
from dgsweep.reports.wandb.runs import SWEEP_ID

# Raise it with any change to the view, so that those already saved are saved again.
_VIEW_VERSION = 2


@dataclass(frozen=True, kw_only=True)
class View:
    entity: str
    project: str
    sweep: str
    sweep_id: str
    metric: str
    # Keys of the summary run.
    figures: list[str]
    tables: list[str]

    @property
    def version(self) -> str:
        return digest(_VIEW_VERSION, vars(self))

    def save(self, earlier_url: str | None) -> str:
        """Saves the view and returns its URL. Sections that users added to it are kept."""
        workspace = _saved_at(earlier_url) or workspaces.Workspace(
            entity=self.entity,
            project=self.project,
            # The client refuses emoji, and takes any symbol for one, even + and =.
            name="dgsweep: " + re.sub(r"[^\w.-]+", " ", self.sweep).strip(),
        )
        ours = self._sections()
        names = [section.name for section in ours]
        workspace.sections = ours + [s for s in workspace.sections if s.name not in names]
        job_type = workspaces.Metric("JobType")
        workspace.runset_settings = workspaces.RunsetSettings(
            filters=And(workspaces.Config(SWEEP_ID) == self.sweep_id, job_type != "trial"),
            # The summary run comes first, because tables and figures read only the first runs.
            order=[workspaces.Ordering(job_type, ascending=False)],
        )
        return workspace.save().url

    def _sections(self) -> list[workspaces.Section]:
        bars = [
            panels.BarPlot(
                title=f"{self.metric} by {field}",
                metrics=[self.metric],
                groupby=panels.Config(field),
                groupby_aggfunc="mean",
                groupby_rangefunc="stddev",
                max_bars_to_show=40,
                max_runs_to_show=1000,
            )
            for field in ("label", "architecture", "target", "ordering")
        ]
        figures = [panels.MediaBrowser(media_keys=[key]) for key in self.figures]
        tables = [panels.WeavePanelSummaryTable(table_name=key) for key in self.tables]
        return [
            workspaces.Section(name="Methods", panels=[*bars], is_open=True),
            workspaces.Section(name="Summary", panels=[*figures, *tables], is_open=True),
        ]


def _saved_at(url: str | None) -> workspaces.Workspace | None:
    """Loads a view. Returns None if it is deleted, or if the client can no longer read it."""
    try:
        return workspaces.Workspace.from_url(url) if url else None
    except (ValueError, SpecVersionError):
        return None
