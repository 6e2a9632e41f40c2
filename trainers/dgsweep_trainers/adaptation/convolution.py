"""One convolution with ReLU and max-over-time pooling: the encoder of DAS, ACAN and PBLM's CNN."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from dgsweep_trainers.adaptation.base import with_blank_rows
from dgsweep_trainers.adaptation.frequent_words import Tokens
from dgsweep_trainers.devices.runtime import Runtime
from dgsweep_trainers.examples import starts_of

TAPS = 3


class PooledConvolution(nn.Module):
    """A window is centred on each token, and reads zeros beyond the ends of its text.

    Each tap is applied once per row of the input, so a window only sums three responses. The best
    windows are found outside autograd, and the backward pass visits those alone.
    """

    def __init__(self, runtime: Runtime, size: int, filters: int, deviation: float) -> None:
        super().__init__()
        self._runtime = runtime
        self.kernel = nn.Parameter(torch.randn(size, TAPS, filters) * deviation)
        self.bias = nn.Parameter(torch.zeros(filters))

    def forward(self, tokens: Tokens) -> Tensor:
        """Returns the features, [texts, filters]."""
        runtime, filters = self._runtime, len(self.bias)
        rows = with_blank_rows(tokens.rows.to(runtime.compute_dtype))
        responses = (rows @ self.kernel.to(rows.dtype).flatten(1)).view(-1, filters)
        responses = responses.to(runtime.dtype)
        windows = runtime.tensor(_windows(tokens))
        texts, longest, _ = windows.shape
        scores = F.embedding_bag(windows.flatten(0, 1), responses.detach(), mode="sum")
        # With the filters last in memory, pooling is vectorised: ten times faster than argmax.
        image = scores.view(texts, longest, 1, filters).permute(0, 3, 1, 2)
        _, best = F.max_pool2d(image, (longest, 1), return_indices=True)
        winners = windows.mT.gather(2, best.view(texts, 1, filters).expand(-1, TAPS, -1))
        if responses.is_cuda:
            # There, gather's backward pass adds in a different order each time.
            taps = responses[winners, torch.arange(filters, device=winners.device)]
        else:
            taps = responses.gather(0, winners.flatten(0, 1)).view(texts, TAPS, filters)
        return F.relu(taps.sum(dim=1) + self.bias)


def _windows(tokens: Tokens) -> np.ndarray:
    """Returns the indices of the responses that each window sums, [texts, longest, taps].

    A short text repeats its last window, which cannot change a maximum.
    """
    lengths, taps = tokens.lengths[:, None, None], np.arange(TAPS)
    steps = np.minimum(np.arange(lengths.max())[:, None], lengths - 1) + taps - TAPS // 2
    rows = tokens.places.take(starts_of(tokens.lengths)[:, None, None] + steps, mode="clip")
    blank = len(tokens.rows)
    return np.where((steps >= 0) & (steps < lengths), rows, blank) * TAPS + taps
