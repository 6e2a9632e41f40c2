"""A language model's answers, by a hash of the prompt. Workers add files, and never change one."""

import json
from typing import Any

from dgsweep.hashing import digest
from dgsweep.store.store import Shelf


class Answers:
    def __init__(self, shelf: Shelf, model: str) -> None:
        """`model` names all that an answer depends on, apart from the prompt."""
        self._shelf, self._start = shelf, f"{model}-"

    def read(self) -> dict[str, Any]:
        names = sorted(name for name in self._shelf.present() if name.startswith(self._start))
        files = self._shelf.read_each(names, _parsed).items()
        # A file is named by its content, so one that is not has been damaged.
        parts = (part for name, part in files if name == self._start + digest(part))
        return {prompt: answer for part in parts for prompt, answer in part.items()}

    def add(self, answers: dict[str, Any]) -> None:
        self._shelf.write(self._start + digest(answers), json.dumps(answers).encode())


def _parsed(data: bytes) -> dict[str, Any] | None:
    try:
        return json.loads(data)
    except ValueError:
        return None
