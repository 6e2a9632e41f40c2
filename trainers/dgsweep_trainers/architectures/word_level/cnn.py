"""Convolutions of several widths with max-over-time pooling (Kim, 2014)."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from dgsweep_trainers.architectures import settings
from dgsweep_trainers.architectures.backbone import Gates
from dgsweep_trainers.architectures.word_level.base import WordLevel
from dgsweep_trainers.architectures.word_level.products import (
    is_shared,
    product,
    summed_by_key,
    summed_rows,
)
from dgsweep_trainers.architectures.word_level.word_table import Words
from dgsweep_trainers.job import Job


class CNN(WordLevel):
    """A window starts at every real token and reads zero vectors past the end of the text."""

    gates_within = False

    def __init__(self, job: Job) -> None:
        shape = job.architecture
        assert isinstance(shape, settings.CNN)
        super().__init__(job, shape.dropout)
        self.widths = range(shape.min_width, shape.min_width + shape.widths)
        self.filters = shape.filters
        self.width = shape.filters * shape.widths
        self.gate_sizes = {"features": self.width}
        # A word is convolved once per pass, so larger passes do less work.
        self.token_budget = 2**24 // max(shape.filters, 128)
        kernels, biases = [], []
        for width in self.widths:
            bound = (self.vector_size * width) ** -0.5
            kernel = self.draw.uniform(bound, self.vector_size, width, shape.filters)
            kernels.append(kernel.data.permute(0, 2, 3, 1))
            biases.append(self.draw.uniform(bound, 1, shape.filters).data)
        # [models, taps, filters, size]
        self.kernel = nn.Parameter(torch.cat(kernels, dim=1).contiguous())
        self.bias = nn.Parameter(torch.cat(biases, dim=2))

    def encode(self, words: Words, gates: Gates) -> Tensor:
        dtype, widest = self.runtime.compute_dtype, self.widths[-1]
        windows = words.positions_with_padding(widest - 1).unfold(-1, widest, 1)
        # Repeating the first window in place of the padding's changes no maximum.
        windows = torch.where(words.padding[..., None], windows[:, :, :1], windows)
        maxima = BestWindows.apply(
            words.vectors.to(dtype), self.kernel.to(dtype), windows, self.widths
        )
        return self.dropout(F.relu(maxima.to(self.runtime.dtype) + self.bias))

    def protection(self, used: Gates) -> dict[str, Tensor]:
        by_width = used["features"].unflatten(1, (len(self.widths), self.filters))
        taps = [by_width[:, [index] * width] for index, width in enumerate(self.widths)]
        return {"kernel": torch.cat(taps, dim=1)[..., None], "bias": used["features"][:, None]}


class BestWindows(torch.autograd.Function):
    """Each filter's largest response to any of a text's windows, [models, batch, tokens, widest].

    Each tap of each filter is applied once per distinct word, so a window only sums rows. Only the
    best window has a gradient, so the backward pass only sums rows too.
    """

    @staticmethod
    def forward(
        ctx: Any, vectors: Tensor, kernel: Tensor, windows: Tensor, widths: range
    ) -> Tensor:
        _, taps, filters, _ = kernel.shape
        responses = product(vectors, kernel.flatten(1, 2).mT).view(-1, filters)
        tap_numbers = torch.arange(taps, device=windows.device).split(list(widths))
        first_rows = windows.flatten(0, 1) * taps
        maxima, best = [], []
        for numbers in tap_numbers:
            scores = summed_rows(responses, first_rows[..., : len(numbers)] + numbers)
            # Pooling with the channels last is the one vectorised maximum that gives its place.
            largest, place = F.max_pool2d(
                scores[:, None].permute(0, 3, 1, 2), (1, scores.shape[1]), return_indices=True
            )
            maxima.append(largest.flatten(1))
            best.append(place.flatten(1))
        ctx.save_for_backward(vectors, kernel, windows, *best)
        ctx.widths = widths
        return torch.cat(maxima, dim=1).unflatten(0, windows.shape[:2])

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, Tensor, None, None]:
        vectors, kernel, windows, *best = ctx.saved_tensors
        models, batch = windows.shape[:2]
        # For each [model, tap, filter, text]: the word under that tap, and the maximum's gradient.
        under, factors = [], []
        by_width = gradients[0].mT.chunk(len(best), dim=1)
        for width, place, gradient in zip(ctx.widths, best, by_width, strict=True):
            place = place.view(models, batch, -1, 1).expand(-1, -1, -1, width)
            under.append(windows.gather(2, place).permute(0, 3, 2, 1))
            factors.append(gradient[:, None].expand(-1, width, -1, -1))
        words, factor = torch.cat(under, dim=1).contiguous(), torch.cat(factors, dim=1).contiguous()
        of_kernel = summed_rows(vectors.flatten(0, 1), words, factor)
        table = kernel[:1] if is_shared(kernel) else kernel
        rows = torch.arange(table.shape[:3].numel(), device=words.device)
        rows = rows.view(*table.shape[:3], 1).expand_as(words).flatten()
        of_vectors = summed_by_key(
            table.flatten(0, 2), rows, words.flatten(), vectors.shape[:2].numel(), factor.flatten()
        )
        return of_vectors.view_as(vectors), of_kernel, None, None
