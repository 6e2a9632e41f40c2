"""Where runs go: to the project that the user named, or else nowhere but a local folder."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dgsweep.store.store import Store


@dataclass(frozen=True)
class Destination:
    project: str
    entity: str | None
    online: bool
    # W&B makes its `wandb` folder in this one.
    parent: str

    @classmethod
    def choose(cls, store: Store, *asked: dict[str, Any]) -> "Destination | None":
        """Takes the project and entity that `asked` names first. Returns None if W&B is off."""
        mode = os.environ.get("WANDB_MODE", "").lower()
        if mode == "disabled":
            return None

        def named(key: str) -> str | None:
            given = (*(each.get(key) for each in asked), os.environ.get(f"WANDB_{key.upper()}"))
            return next(filter(None, given), None)

        project = named("project")
        online = project is not None and mode not in ("offline", "dryrun")
        return cls(project or "dgsweep", named("entity"), online, str(store.folder or Path.cwd()))

    @property
    def folder(self) -> Path:
        return Path(self.parent, "wandb")

    def __str__(self) -> str:
        if self.online:
            return "the W&B project " + "/".join(filter(None, (self.entity, self.project)))
        return f"W&B's offline folder {self.folder}"
