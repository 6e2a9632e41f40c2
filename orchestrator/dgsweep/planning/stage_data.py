"""Turns a stack and the Arrow tables into what the trainers are handed.

This is the one place that decides which rows, and whose labels, a method can see.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from dgsweep.analysis.scores import WHOLE
from dgsweep.datasets.inputs import ROWS, VECTORS, VOCABULARY, Inputs
from dgsweep.datasets.splits import Split
from dgsweep.datasets.vectors import matrix_of
from dgsweep.planning.stages import Recipe, Stage
from dgsweep_trainers.examples import Examples, Texts

_ATTENTION_TEXTS = 6
_FEATURE_ROWS = 500


@dataclass(frozen=True)
class Shared:
    """The data that all stacks read."""

    domains: tuple[str, ...]
    labels: tuple[str, ...]
    tables: Mapping[str, pa.Table]

    @classmethod
    def of(cls, inputs: Inputs, names: Iterable[str]) -> "Shared":
        """Takes the table of rows, and the tables with these names, from the inputs."""
        tables = {name: inputs.table(name) for name in (ROWS, *names)}
        return cls(inputs.dataset.domains, inputs.dataset.labels, tables)


class StageData:
    """Views of the tables, for the stages of one recipe. Tokens and vectors are never copied."""

    def __init__(self, shared: Shared, recipe: Recipe) -> None:
        self._shared = shared
        rows = shared.tables[ROWS]
        self._domain, self._label, self._split, self._text_id = (
            rows[name].chunk(0).to_numpy() for name in ("domain", "label", "split", "text_id")
        )
        self.labels = shared.labels
        texts = texts_of(shared.tables[recipe.tables[0]]["tokens"].chunk(0))
        is_bytes = recipe.architecture.reads == "text"
        self.texts = texts if is_bytes else texts.truncated(recipe.train.max_tokens)
        self.vectors = matrix_of(shared.tables[VECTORS]) if VECTORS in recipe.tables else None
        self.vocabulary = len(shared.tables[VOCABULARY]) if VOCABULARY in recipe.tables else 0

    def train(self, stage: Stage) -> Examples:
        return self._examples(self._rows(stage.domains, Split.TRAIN), stage)

    def validation(self, stage: Stage) -> Examples:
        rows = self._rows(stage.domains, Split.VALIDATION)
        trained = self._text_id[self._rows(stage.domains, Split.TRAIN)]
        fresh = rows[~np.isin(self._text_id[rows], trained)]
        return self._examples(fresh if len(fresh) else rows, stage)

    def scored_rows(self, stage: Stage) -> np.ndarray:
        """Returns every labelled row that the stage's chain does not train on.

        A method that pays for each text is scored on its target alone, and on the sources only to
        choose among settings.
        """
        if stage.recipe.method.scores_target_only and stage.target:
            sources = stage.domains if stage.recipe.scores_sources else ()
            own = (self._rows([stage.target], split) for split in WHOLE)
            return np.sort(np.concatenate([*own, self._rows(sources, Split.VALIDATION)]))
        trained = self._rows([name for s in stage.chain() for name in s.domains], Split.TRAIN)
        seen = np.concatenate([trained, self.unlabelled_rows(stage)])
        return np.setdiff1d(np.flatnonzero(self._split != Split.UNLABELLED), seen)

    def unlabelled_split(self, stage: Stage) -> Split:
        """The target's unlabelled text, or failing that its training split without the labels."""
        has_own = stage.target and len(self._rows([stage.target], Split.UNLABELLED))
        return Split.UNLABELLED if has_own else Split.TRAIN

    def unlabelled_rows(self, stage: Stage) -> np.ndarray:
        return self._rows(
            [stage.adapts_to] if stage.adapts_to else [], self.unlabelled_split(stage)
        )

    def source_text(self, stage: Stage) -> Texts | None:
        rows = self._rows(stage.domains, Split.UNLABELLED)
        return self.texts[rows] if stage.recipe.method.reads_source_text and len(rows) else None

    def attention_rows(self) -> np.ndarray:
        """The same few texts for every stage."""
        parts = [self._rows([name], Split.VALIDATION) for name in self._shared.domains]
        return np.concatenate([_evenly(rows, _ATTENTION_TEXTS) for rows in parts])

    def feature_rows(self, stage: Stage) -> np.ndarray:
        scored = self.scored_rows(stage)
        parts = [scored[self._domain[scored] == n] for n in range(len(self._shared.domains))]
        return np.concatenate([_evenly(rows, _FEATURE_ROWS) for rows in parts])

    def words(self, row: int) -> list[str]:
        ids = self.texts[np.array([row])].packed()
        return self._shared.tables[VOCABULARY]["word"].take(ids).to_pylist()

    def _rows(self, domains: Iterable[str], split: Split) -> np.ndarray:
        numbers = [self._shared.domains.index(name) for name in domains]
        return np.flatnonzero(np.isin(self._domain, numbers) & (self._split == split))

    def _examples(self, rows: np.ndarray, stage: Stage) -> Examples:
        own_number = np.full(len(self._shared.domains), -1)
        for number, name in enumerate(stage.domains):
            own_number[self._shared.domains.index(name)] = number
        labels = self._label[rows].astype(np.int64)
        return Examples(self.texts[rows], labels, own_number[self._domain[rows]])


def texts_of(tokens: pa.LargeListArray) -> Texts:
    offsets = tokens.offsets.to_numpy()
    return Texts(tokens.values.to_numpy(), offsets[:-1], np.diff(offsets))


def _evenly(rows: np.ndarray, count: int) -> np.ndarray:
    return rows[np.linspace(0, len(rows) - 1, min(count, len(rows))).astype(int)]
