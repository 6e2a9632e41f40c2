"""Convolutions of several widths with max-over-time pooling (Kim, 2014)."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from dgsweep_trainers.architectures import settings
from dgsweep_trainers.architectures.backbone import Gates
from dgsweep_trainers.architectures.word_level import WordLevel
from dgsweep_trainers.architectures.word_table import Words
from dgsweep_trainers.job import Job


class CNN(WordLevel):
    """A window starts at every real token and reads zero vectors past the end of the text.

    Each tap of each filter is applied once per distinct word; a window then only sums rows.
    """

    def __init__(self, job: Job) -> None:
        shape = job.architecture
        assert isinstance(shape, settings.CNN)
        super().__init__(job, shape.dropout)
        self.widths = range(shape.min_width, shape.min_width + shape.widths)
        self.filters = shape.filters
        self.width = shape.filters * shape.widths
        self.gate_sizes = {"features": self.width}
        kernels, biases = [], []
        for width in self.widths:
            bound = (self.vector_size * width) ** -0.5
            kernels.append(self.draw.uniform(bound, self.vector_size, width, shape.filters).data)
            biases.append(self.draw.uniform(bound, 1, shape.filters).data)
        self.kernel = nn.Parameter(torch.cat(kernels, dim=2))  # [models, size, taps, filters]
        self.bias = nn.Parameter(torch.cat(biases, dim=2))

    def encode(self, words: Words, gates: Gates) -> Tensor:
        dtype, taps = self.runtime.compute_dtype, sum(self.widths)
        responses = torch.bmm(words.vectors.to(dtype), self.kernel.to(dtype).flatten(2))
        responses = responses.to(self.runtime.dtype).view(-1, self.filters)
        positions = words.positions_with_padding(self.widths[-1] - 1) * taps
        tap_numbers = torch.arange(taps, device=positions.device).split(list(self.widths))
        length = words.positions.shape[-1]
        scores = []
        for numbers in tap_numbers:
            windows = positions.unfold(-1, len(numbers), 1)[:, :, :length] + numbers
            scores.append(F.embedding_bag(windows.flatten(0, 2), responses, mode="sum"))
        by_token = torch.cat(scores, dim=1).view(*words.positions.shape, -1)
        barrier = torch.where(words.padding, -torch.inf, 0.0)[..., None]
        return self.dropout(F.relu((by_token + barrier).max(dim=2).values + self.bias))

    def protection(self, used: Gates) -> dict[str, Tensor]:
        by_width = used["features"].unflatten(1, (len(self.widths), self.filters))
        taps = [by_width[:, [index] * width] for index, width in enumerate(self.widths)]
        return {"kernel": torch.cat(taps, dim=1)[:, None], "bias": used["features"][:, None]}
