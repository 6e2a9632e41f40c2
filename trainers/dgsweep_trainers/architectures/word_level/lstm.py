"""A one-layer LSTM, read at the last real token or through attention."""

import torch
from torch import Tensor

from dgsweep_trainers.architectures import settings
from dgsweep_trainers.architectures.backbone import Gates
from dgsweep_trainers.architectures.word_level.base import WordLevel, gated
from dgsweep_trainers.architectures.word_level.layers import Linear
from dgsweep_trainers.architectures.word_level.products import product
from dgsweep_trainers.architectures.word_level.recurrence import (
    Recurrence,
    library_recurrence,
    suits_library,
)
from dgsweep_trainers.architectures.word_level.word_table import Words, spread
from dgsweep_trainers.examples import Texts
from dgsweep_trainers.job import Job


class LSTM(WordLevel):
    token_budget = 2**14

    def __init__(self, job: Job) -> None:
        assert isinstance(job.architecture, settings.LSTM)
        super().__init__(job)
        self.width = hidden = job.architecture.hidden
        self.gate_sizes = {"features": hidden}
        # As nn.LSTM lays them out: a row for each unit of each of its four gates.
        bound = hidden**-0.5
        self.projection = self.draw.uniform(bound, 4 * hidden, self.vector_size)
        self.recurrent = self.draw.uniform(bound, 4 * hidden, hidden)
        self.bias = self.draw.uniform(bound, 1, 4 * hidden)

    def states(self, words: Words, gates: Gates) -> Tensor:
        """Returns the state after each token, [models, batch, tokens, hidden], before its gate."""
        vectors = words.vectors.to(self.runtime.compute_dtype)
        recurrent = gated(self.recurrent, gates, "features")
        if suits_library(recurrent):
            inputs = spread(vectors, words.positions.mT)
            return library_recurrence(inputs, self.projection, recurrent, self.bias).transpose(1, 2)
        projected = product(vectors, self.projection.mT, self.bias)
        # Products as small as one time step's gain nothing from bfloat16.
        by_time = spread(projected.to(recurrent.dtype), words.positions.permute(2, 0, 1))
        return Recurrence.apply(by_time, recurrent.mT).to(vectors.dtype).permute(1, 2, 0, 3)

    def encode(self, words: Words, gates: Gates) -> Tensor:
        last = (words.lengths - 1)[..., None, None]
        states = self.states(words, gates)
        return states.gather(2, last.expand(-1, -1, -1, self.width)).squeeze(2)

    def protection(self, used: Gates) -> dict[str, Tensor]:
        receiving = used["features"].repeat(1, 4)[..., None]
        return {
            "projection": receiving,
            "recurrent": torch.minimum(receiving, used["features"][:, None]),
            "bias": receiving.mT,
        }


class AttentionLSTM(LSTM):
    """Sums the states, weighted by softmax over time of vᵀ tanh(W h + b)."""

    def __init__(self, job: Job) -> None:
        assert isinstance(job.architecture, settings.AttentionLSTM)
        super().__init__(job)
        units = job.architecture.attention
        self.gate_sizes["attention"] = units
        self.attend = Linear(self.draw, self.width, units)
        self.query = self.draw.uniform(units**-0.5, 1, 1, units)

    def encode(self, words: Words, gates: Gates) -> Tensor:
        states = self.states(words, gates).contiguous()
        weights = self._weights(states, words, gates).to(states.dtype)
        return (weights[..., None] * states).sum(dim=2)

    def attention(self, texts: Texts, gates: Gates) -> Tensor:
        words = self.prepare(texts)
        return self._weights(self.states(words, gates), words, gates)

    def _weights(self, states: Tensor, words: Words, gates: Gates) -> Tensor:
        units = gated(torch.tanh(self.attend(gated(states, gates, "features"))), gates, "attention")
        scores = (units.to(self.runtime.dtype) * self.query).sum(-1)
        return scores.masked_fill(words.padding, -torch.inf).softmax(-1)

    def protection(self, used: Gates) -> dict[str, Tensor]:
        units = used["attention"][:, None]
        return super().protection(used) | {
            "attend.weight": torch.minimum(used["features"][..., None], units),
            "attend.bias": units,
            "query": units[:, None],
        }
