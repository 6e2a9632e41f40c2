"""A language model's answers, by a hash of the prompt. Workers add files, and never change one."""

import json
from typing import Any

from dgsweep.hashing import digest
from dgsweep.store.store import KeyedFiles


class Answers:
    def __init__(self, kept: KeyedFiles, model: str) -> None:
        """`model` names all that an answer depends on, apart from the prompt."""
        self._kept, self._start = kept, f"{model}-"

    def read(self) -> dict[str, Any]:
        names = sorted(name for name in self._kept.present() if name.startswith(self._start))
        files = self._kept.read_each(names, _parsed).items()
        # A file is named by its content, so one that is not has been damaged.
        parts = (part for name, part in files if name == self._start + digest(part))
        return {prompt: answer for part in parts for prompt, answer in part.items()}

    def add(self, answers: dict[str, Any]) -> None:
        self._kept.write(self._start + digest(answers), json.dumps(answers).encode())


def _parsed(data: bytes) -> dict[str, Any] | None:
    try:
        return json.loads(data)
    except ValueError:
        return None
