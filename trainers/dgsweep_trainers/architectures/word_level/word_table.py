"""Word vectors, of which only those in the stage's training text are parameters."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from dgsweep_trainers.architectures.word_level.products import summed_by_key, summed_rows
from dgsweep_trainers.examples import PAD, Texts
from dgsweep_trainers.job import Job
from dgsweep_trainers.state.weights import WORD_IDS, WORD_ROWS, Weights, copy_rows

# Rounding the number of distinct words keeps the matrix library to a few compiled shapes.
_SHAPE_STEP = 16


@dataclass(frozen=True)
class Words:
    """A batch as its distinct words, so that work on a word is done once."""

    ids: np.ndarray  # [models, words], starting with PAD
    vectors: Tensor  # [models, words, size]
    positions: Tensor  # [models, batch, tokens], into the flattened first two axes of `vectors`
    lengths: Tensor  # [models, batch]
    host_lengths: np.ndarray  # the same, to be read without waiting for a GPU

    @property
    def padding(self) -> Tensor:
        steps = torch.arange(self.positions.shape[-1], device=self.lengths.device)
        return steps >= self.lengths[..., None]

    def positions_with_padding(self, extra: int) -> Tensor:
        padding = self._own_padding().expand(-1, self.positions.shape[1], extra)
        return torch.cat([self.positions, padding], dim=2)

    def blanked(self, tokens: Tensor) -> "Words":
        """Returns the batch with the zero vector at the marked tokens."""
        return replace(self, positions=torch.where(tokens, self._own_padding(), self.positions))

    def _own_padding(self) -> Tensor:
        # Each model pads with its own row, so that one that diverges cannot infect another.
        models, words = self.ids.shape
        return torch.arange(models, device=self.positions.device).view(-1, 1, 1) * words


def spread(per_word: Tensor, positions: Tensor) -> Tensor:
    """Copies each distinct word's row to the positions where it stands."""
    return spread_sums(per_word, positions[..., None])


def spread_sums(per_word: Tensor, terms: Tensor) -> Tensor:
    """Works as `spread` does, but sums the rows that the last axis of `terms` lists."""
    return _SpreadSums.apply(per_word, terms.contiguous())


class _SpreadSums(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, per_word: Tensor, terms: Tensor) -> Tensor:
        ctx.terms, ctx.shape = terms, per_word.shape
        return summed_rows(per_word.flatten(0, 1), terms)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        keys, by_token = ctx.terms.flatten(), gradients[0].flatten(0, -2).contiguous()
        tokens = torch.arange(len(keys), device=keys.device) // ctx.terms.shape[-1]
        return summed_by_key(by_token, tokens, keys, ctx.shape[:2].numel()).view(ctx.shape), None


class WordTable(nn.Module):
    """Holds a parameter for each word of the stage's training text.

    Any other word gets no gradient, penalty or decay. It keeps the vector that an earlier stage
    left, or else its initial vector.
    """

    inherited: Tensor
    trainable: Tensor

    def __init__(self, job: Job, frozen: bool) -> None:
        super().__init__()
        assert job.vectors is not None
        self._first, self._runtime = job.vectors, job.runtime
        self._frozen = frozen
        texts = [job.train.texts, *([job.unlabelled] if job.unlabelled else [])]
        learned = [] if frozen else [part.packed() for part in texts]
        self.ids = np.unique(np.concatenate([[PAD], *learned]))
        parents = [member.parent.weights if member.parent else None for member in job.members]
        earlier = [weights[WORD_IDS].numpy() for weights in parents if weights]
        self._inherited_ids = np.setdiff1d(np.concatenate([[PAD], *earlier]), self.ids)
        self._slots = self._slots_of(self.ids)
        self._inherited_slots = self._slots_of(self._inherited_ids)

        self.rows = nn.Parameter(self._starting_rows(self.ids, parents))
        self.register_buffer("inherited", self._starting_rows(self._inherited_ids, parents), False)
        trainable = np.tile((self.ids != PAD).astype(float), (len(parents), 1))
        self.register_buffer("trainable", job.runtime.tensor(trainable), False)

    def freeze(self, member: int, word_ids: np.ndarray) -> None:
        self.trainable[member] *= self._runtime.tensor(~np.isin(self.ids, word_ids))

    def forward(self, texts: Texts) -> Words:
        ids, positions = _distinct_words(texts, len(self._first))
        is_free = self.rows.requires_grad and not self._frozen
        learning = is_free and self.training and torch.is_grad_enabled()
        tensor = self._runtime.tensor
        return Words(
            ids,
            self._trainable_vectors(ids) if learning else self.read(ids),
            tensor(positions),
            tensor(texts.lengths.astype(np.int64)),
            texts.lengths,
        )

    def read(self, ids: np.ndarray) -> Tensor:
        """Returns any words' vectors, without gradient. One member may serve all rows of `ids`."""
        tensor, members = self._runtime.tensor, len(self.rows)
        # The members' texts share most of their words, whose first vectors are sent only once.
        words, places = np.unique(ids, return_inverse=True)
        vectors = tensor(self._first[words]).expand(members, -1, -1).contiguous()
        for slots, rows in ((self._inherited_slots, self.inherited), (self._slots, self.rows.data)):
            found = np.flatnonzero(slots[words] >= 0)
            vectors.index_copy_(1, tensor(found), rows.index_select(1, tensor(slots[words[found]])))
        places = places.reshape(ids.shape) + np.arange(members)[:, None] * len(words)
        return vectors.flatten(0, 1).index_select(0, tensor(places.ravel())).unflatten(0, ids.shape)

    def portable(self, rows: Tensor) -> Weights:
        """Returns one member's rows and those that it inherited, in order of word id."""
        ids, order = torch.from_numpy(np.concatenate([self.ids, self._inherited_ids])).sort()
        return {WORD_IDS: ids, WORD_ROWS: torch.cat([rows[0], self.inherited[0].cpu()])[order]}

    def aligned(self, weights: Weights) -> Tensor:
        zeros = self.rows.new_zeros(self.rows.shape[1:])
        return copy_rows(zeros, torch.from_numpy(self.ids), weights)[None]

    def _trainable_vectors(self, ids: np.ndarray) -> Tensor:
        members = np.arange(len(ids))[:, None]
        slots = self._runtime.tensor((members * len(self.ids) + self._slots[ids]).ravel())
        vectors = self.rows.data.flatten(0, 1).index_select(0, slots).requires_grad_()

        def add_to_table(gradient: Tensor) -> None:
            # Autograd would make a new table-sized gradient at every step.
            assert self.rows.grad is not None
            allowed = self.trainable.flatten().index_select(0, slots)
            self.rows.grad.flatten(0, 1).index_add_(0, slots, gradient * allowed[:, None])

        vectors.register_hook(add_to_table)
        return vectors.unflatten(0, ids.shape)

    def _slots_of(self, ids: np.ndarray) -> np.ndarray:
        slots = np.full(len(self._first), -1)
        slots[ids] = np.arange(len(ids))
        return slots

    def _starting_rows(self, ids: np.ndarray, parents: list[Weights | None]) -> Tensor:
        rows = self._runtime.tensor(self._first[ids]).repeat(len(parents), 1, 1)
        for member_rows, weights in zip(rows, parents, strict=True):
            if weights:
                copy_rows(member_rows, torch.from_numpy(ids), weights)
        return rows


def _distinct_words(texts: Texts, vocabulary: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns each model's distinct word ids, and each token's index among all of them."""
    # Models with one seed read the same batch, which is sorted only once.
    seen: dict[bytes, int] = {}
    batches = enumerate(np.hstack([texts.starts, texts.lengths]))
    twins = [seen.setdefault(batch.tobytes(), model) for model, batch in batches]
    firsts = np.array(list(seen.values()))
    tokens, copies, models = texts[firsts].padded(), np.searchsorted(firsts, twins), len(firsts)
    offsets = np.arange(models) * vocabulary
    tagged = np.concatenate([offsets + PAD, (tokens + offsets[:, None, None]).ravel()])
    distinct, inverse = np.unique(tagged, return_inverse=True)
    owners, words = np.divmod(distinct, vocabulary)
    ranks = np.arange(len(distinct)) - inverse[:models][owners]
    width = (int(ranks.max()) // _SHAPE_STEP + 1) * _SHAPE_STEP
    ids = np.full((models, width), PAD)
    ids[owners, ranks] = words
    positions = ranks[inverse[models:]].reshape(tokens.shape)[copies]
    return ids[copies], positions + np.arange(len(copies))[:, None, None] * width
