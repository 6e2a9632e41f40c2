"""The stage tree. A stage is named by its content, so equal prefixes of chains are one stage."""

from dataclasses import dataclass
from functools import cache

from dgsweep.analysis.selection import Epochs
from dgsweep.datasets.inputs import Inputs
from dgsweep.datasets.models import ModelFacts
from dgsweep.hashing import digest
from dgsweep.sweeps.candidates import Candidate
from dgsweep_trainers.catalog import LOOP_VERSION, PLUGIN_VERSION
from dgsweep_trainers.plugin_files import plugin_of
from dgsweep_trainers.settings import (
    ArchitectureSettings,
    Component,
    MethodSettings,
    PromptingMethod,
    TrainSettings,
)


@dataclass(frozen=True, eq=False)
class Recipe:
    """What the stages of one candidate at one position have in common."""

    architecture: ArchitectureSettings
    method: MethodSettings
    train: TrainSettings
    epochs: Epochs
    # The token table that its stages read, then any others.
    tables: tuple[str, ...]
    model: ModelFacts | None
    key: str
    scores_sources: bool = True
    # Of a language model: the name of its cached answers, and the size of a local one's files.
    answers: str = ""
    weight_bytes: int = 0

    @property
    def is_large(self) -> bool:
        """Whether it loads a pretrained model."""
        return bool(self.model or self.weight_bytes)


@dataclass(frozen=True, slots=True, eq=False)
class Stage:
    key: str
    parent: "Stage | None"
    recipe: Recipe
    domains: tuple[str, ...]
    seed: int
    # Only if the method reads its text, or is scored on nothing else.
    target: str | None

    @property
    def adapts_to(self) -> str | None:
        """The domain whose unlabelled text the method may read."""
        return self.target if self.recipe.method.access != "none" else None

    def chain(self) -> list["Stage"]:
        return [*self.parent.chain(), self] if self.parent else [self]

    @property
    def cost(self) -> float:
        """Roughly its training time, in arbitrary units."""
        recipe, model = self.recipe, self.recipe.model
        per_token = 12 * model.layers * model.width**2 if model else recipe.architecture.token_cost
        return len(self.domains) * per_token * recipe.train.epochs * recipe.train.max_tokens

    @property
    def depth(self) -> int:
        return self.parent.depth + 1 if self.parent else 1


class StageTree:
    def __init__(self, inputs: Inputs) -> None:
        self._inputs = inputs
        # Parents come before their children.
        self.stages: dict[str, Stage] = {}
        self._children: dict[tuple[object, ...], Stage] = {}
        self._recipe, self._recipe_at = cache(self._make_recipe), cache(self._find_recipe)

    def chain(
        self,
        candidate: Candidate,
        domains: tuple[str, ...],
        seed: int,
        target: str | None = None,
        epochs: Epochs = "none",
    ) -> tuple[str, ...]:
        """Adds the stages in which a candidate meets these domains, and returns their keys."""
        keys, parent = [], None
        for position, step in enumerate(candidate.method.stage_domains(domains), start=1):
            recipe = self._recipe_at(candidate, position, epochs)
            needs_target = recipe.method.access != "none" or recipe.method.scores_target_only
            seen = target if needs_target else None
            seed = seed if recipe.method.is_seeded() else 0
            content = (parent.key if parent else None, recipe.key, step, seed, seen)
            if content not in self._children:
                stage = Stage(digest(content), parent, recipe, step, seed, seen)
                self._children[content] = self.stages[stage.key] = stage
            parent = self._children[content]
            keys.append(parent.key)
        return tuple(keys)

    def _find_recipe(self, candidate: Candidate, position: int, epochs: Epochs) -> Recipe:
        method = candidate.method.at_stage(position)
        has_rivals = candidate.has_rivals and candidate.method.scores_target_only
        return self._recipe(candidate.architecture, method, candidate.train, epochs, has_rivals)

    def _make_recipe(
        self,
        architecture: ArchitectureSettings,
        method: MethodSettings,
        train: TrainSettings,
        epochs: Epochs,
        has_rivals: bool,
    ) -> Recipe:
        reading = self._inputs.reading(architecture, train)
        identity, answers, weight_bytes = reading.identity, "", 0
        if isinstance(method, PromptingMethod):
            method, model, weight_bytes = self._inputs.language_model(method)
            # A local model's probabilities also depend on the labels, which a prompt need not name.
            labels = self._inputs.dataset.labels if self._inputs.readable else ()
            answers = digest(method.answerer() or [model, labels, train.precision], method.version)
            identity = digest(identity, answers, labels, has_rivals)
        parts = (_content(reading.architecture), _content(method), train.keyed())
        return Recipe(
            reading.architecture,
            method,
            train,
            epochs,
            reading.tables,
            reading.model,
            digest(identity, *parts, epochs, LOOP_VERSION),
            has_rivals or not method.scores_target_only,
            answers,
            weight_bytes,
        )


def _content(component: Component) -> list[object]:
    plugin = plugin_of(type(component))
    code = [component.version, plugin.identity, PLUGIN_VERSION] if plugin else component.version
    return [component.name, code, component.keyed()]
