"""Writes a language model's prompts and reads its answers. Planning uses it too."""

import hashlib
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from dgsweep_trainers.examples import Examples, Texts
from dgsweep_trainers.streams import stream

if TYPE_CHECKING:
    from dgsweep_trainers.direct.settings import LLM

# Examples are cut shorter than the text, so that several fit beside it.
_EXAMPLE_SHARE = 4


def prompts(
    method: "LLM", labels: Sequence[str], train: Examples, texts: Texts, seed: int
) -> list[str]:
    """Returns a prompt for each text. `texts` and `train` hold UTF-8 bytes."""
    blocks = [instruction_for(method.instruction, labels)]
    for row in _example_rows(train, method.shots, seed):
        text = _decoded(train.texts, row, method.max_characters // _EXAMPLE_SHARE)
        blocks.append(f"Text: {text}\nAnswer: {labels[train.labels[row]]}")
    start = "\n\n".join(blocks)
    return [
        f"{start}\n\nText: {_decoded(texts, row, method.max_characters)}\nAnswer:"
        for row in range(len(texts))
    ]


def prompt_key(prompt: str) -> str:
    return hashlib.blake2b(prompt.encode(), digest_size=12).hexdigest()


def without_reasoning(answer: str) -> str:
    """Returns the answer without a reasoning model's thoughts, whether finished or not."""
    return answer.rpartition("</think>")[2].partition("<think>")[0]


def label_in(answer: str, labels: Sequence[str]) -> int | None:
    """Returns the one label that the answer names, or None if it names several or negates it."""
    answer = _folded(without_reasoning(answer))
    numbers = {_folded(name): at for at, name in enumerate(labels)}
    # Longest first, so that "very good" is not also "good".
    either = "|".join(map(re.escape, sorted(numbers, key=len, reverse=True)))
    found = list(re.finditer(rf"(?<![\w-])({either})(?!\w)", answer))
    if len({match[1] for match in found}) != 1:
        return None
    before = answer[: found[0].start()]
    is_denied = re.search(r"(\b(not|non|no|never|neither)|n't)\b[^.,;:!?]*$", before)
    return None if is_denied else numbers[found[0][1]]


def _folded(text: str) -> str:
    return re.sub(r"_|(?<=\w)-(?=\w)", " ", text.casefold().replace("’", "'"))


def instruction_for(instruction: str, labels: Sequence[str]) -> str:
    listed = " or ".join(filter(None, [", ".join(labels[:-1]), labels[-1]]))
    return instruction.replace("{labels}", listed)


def _example_rows(train: Examples, count: int, seed: int) -> list[int]:
    """Returns the rows of the few-shot examples, balanced over the classes and shuffled."""
    draws = stream(seed, "shots")
    order = draws.permutation(len(train))
    turns = np.empty(len(order), int)
    for label in np.unique(train.labels):
        own = train.labels[order] == label
        turns[own] = np.arange(own.sum())
    return draws.permutation(order[np.argsort(turns, kind="stable")[:count]]).tolist()


def _decoded(texts: Texts, row: int, characters: int) -> str:
    start = texts.starts[row]
    data = texts.values[start : start + min(texts.lengths[row], 4 * characters)].tobytes()
    # On one line, so that a text cannot pass for the prompt's next field.
    return " ".join(data.decode(errors="ignore")[:characters].split())
