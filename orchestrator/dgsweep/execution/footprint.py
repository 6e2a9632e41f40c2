"""Estimates of the memory that a stage takes."""

from dataclasses import dataclass

import numpy as np

from dgsweep.planning.stage_data import StageData
from dgsweep.planning.stages import Recipe, Stage
from dgsweep_trainers.architectures.encoder.activations import Activations
from dgsweep_trainers.architectures.settings import Encoder, WordLevel

# A worker that has imported torch and transformers.
WORKER_BYTES = 0.6 * 2**30
# Such a worker, a Tune actor, and a Train controller with its helpers.
SLOT_BYTES = 1.5 * 2**30

# In copies of the weights: themselves, the best so far, two moments and the gradient.
_TRAINING_COPIES = 5
_AVERAGED_COPIES = {"none": 0, "ema": 1, "swad": 4}
# A parent's weights and Fisher, the penalty made of them, and those that the stage hands on.
_SEQUENTIAL_COPIES = 6
_NUMBER_BYTES = {"auto": 4, "bfloat16": 2, "float32": 4, "float64": 8}
# On a GPU, word-level stacks measure a Fisher in this much, and score this many tokens a member.
_FISHER_BYTES, _SCORED_TOKENS = 2**31, 8192


@dataclass(frozen=True)
class Footprint:
    """The bytes that a pretrained model takes in one worker, if every text has `max_tokens`."""

    weights: float = 0
    # The weights and a step's activations: with the most recomputation, and with what was asked.
    least: float = 0
    most: float = 0

    @classmethod
    def of(cls, recipe: Recipe, domains: int, workers: int, device: str) -> "Footprint":
        model, train = recipe.model, recipe.train
        if not model:
            # Weights stored in 16 bits may be loaded in 32, and the reverse.
            return cls(*(factor * recipe.weight_bytes for factor in (0.5, 0.5, 2)))
        size = _NUMBER_BYTES[train.precision]
        one_copy = model.parameters * max(4, size)
        weights = one_copy * _copies(recipe)
        batches = domains if recipe.method.protocol.is_pooled else 1
        batches += recipe.method.access != "none" or recipe.method.replays
        lengths = np.full(-(-train.batch_size * batches // workers), train.max_tokens)
        step = Activations(lengths, model.layers, model.width, model.heads, size, device)
        assert isinstance(recipe.architecture, Encoder)
        usual = step.recomputed if recipe.architecture.activation_checkpointing else step.kept
        # The backward pass ends with the word table's gradient, which may be most of a copy.
        least = max(step.least, one_copy)
        # A store that is not a folder here is sent a copy of most of the weights as a checkpoint.
        return cls(weights, weights + least, weights + max(least, usual, weights))

    def beside_a_gpu(self) -> "Footprint":
        """Returns the footprint in main memory, where weights only pass to and from files."""
        return Footprint(self.weights, self.weights, self.weights)


def _copies(recipe: Recipe) -> int:
    copies = _TRAINING_COPIES + _AVERAGED_COPIES[recipe.train.averaging]
    copies += recipe.method.weight_copies
    return copies + _SEQUENTIAL_COPIES if recipe.method.protocol.is_sequential else copies


def members_that_fit(stage: Stage, data: StageData, memory: float) -> int:
    """Counts how many stages like this one can be stacked in that much of a GPU's memory."""
    recipe, train = stage.recipe, data.train(stage)
    if not isinstance(recipe.architecture, WordLevel) or data.vectors is None:
        return recipe.architecture.stack_limit["cuda"]
    size, longest = data.vectors.shape[1], int(train.texts.lengths.max())
    words = sum(len(np.unique(data.train(each).texts.packed())) for each in stage.chain())
    weights = (words * size + recipe.architecture.weights(size)) * _copies(recipe)
    # Scoring keeps nothing for a backward pass, and so takes about a quarter as much.
    tokens = max(recipe.train.batch_size * longest, _SCORED_TOKENS / 4)
    numbers = weights + tokens * recipe.architecture.activations(size, longest)
    member = numbers * max(4, _NUMBER_BYTES[recipe.train.precision])
    return max(1, int((memory - min(_FISHER_BYTES, memory / 2)) // member))


def memory_advice(recipe: Recipe) -> str:
    if recipe.weight_bytes:
        return "take a smaller model"
    smaller = "lower train.batch_size or train.max_tokens"
    return f"{smaller}, or take a smaller model" if recipe.model else smaller


def gigabytes(count: float) -> str:
    return f"{count / 1e9:,.1f} GB"
