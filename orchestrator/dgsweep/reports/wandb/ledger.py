"""The store's notes on what has been sent to one W&B destination."""

import json
import os
import secrets
from typing import Any

from dgsweep.hashing import digest
from dgsweep.reports.wandb.destination import Destination
from dgsweep.store.manifest import Manifest
from dgsweep.store.store import Store


class Ledger:
    def __init__(self, store: Store, destination: Destination, afresh: bool) -> None:
        server = os.environ.get("WANDB_BASE_URL") if destination.online else "offline"
        self._files = store.published
        self._name = digest(server, destination.entity, destination.project)
        saved = None if afresh else self._files.read(self._name)
        # W&B never reuses the id of a deleted run, so ids are salted.
        self._notes: dict[str, Any] = json.loads(saved) if saved else {"salt": secrets.token_hex(8)}
        # The version sent of each run, by its identity.
        self.runs: dict[str, str] = self._notes.setdefault("runs", {})
        # By sweep: its runs' identities, its summary's tables and figures, its view's URL and
        # the version saved there.
        self.members: dict[str, list[str]] = self._notes.setdefault("members", {})
        self.media: dict[str, list[str]] = self._notes.setdefault("media", {})
        self.views: dict[str, str] = self._notes.setdefault("views", {})
        self.view_versions: dict[str, str] = self._notes.setdefault("view_versions", {})

    def sweep(self, manifest: Manifest) -> str:
        """Returns the sweep's key in the ledger. The same name on other data gets another."""
        name, data = manifest.name, manifest.fingerprint
        first_data = self._notes.setdefault("data", {}).setdefault(name, data)
        return name if data == first_data else f"{name} {data}"

    def id(self, identity: str) -> str:
        return digest(self._notes["salt"], identity)[:16]

    def save(self) -> None:
        self._files.write(self._name, json.dumps(self._notes).encode())
