"""An LSTM that spends almost nothing on padding, by running several texts in each batch row."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from dgsweep_trainers.devices.runtime import Runtime
from dgsweep_trainers.devices.torch_private import lstm
from dgsweep_trainers.examples import spans

# Its sigmoid is exactly 0, even in float64.
_SHUT = -1000.0
# Rounding the number of steps keeps the library to a few compiled shapes.
_LENGTH_STEP = 4


class Direction(nn.Module):
    """The weights of one direction, started as Keras does. Gates are in torch's order."""

    def __init__(self, size: int, hidden: int) -> None:
        super().__init__()
        self.projection = nn.Parameter(nn.init.xavier_uniform_(torch.empty(4 * hidden, size)))
        self.recurrent = nn.Parameter(nn.init.orthogonal_(torch.empty(4 * hidden, hidden)))
        self.bias = nn.Parameter(torch.tensor([0.0, 1.0, 0.0, 0.0]).repeat_interleave(hidden))

    def forward(self, dtype: torch.dtype) -> list[Tensor]:
        """Returns the weights for torch's kernel, with an extra input that shuts every gate."""
        projection = F.pad(self.projection.to(dtype), (0, 1), value=_SHUT)
        bias = self.bias.to(dtype)
        return [projection, self.recurrent.to(dtype), bias, torch.zeros_like(bias)]


class LaneLSTM(nn.Module):
    """Lays texts one after another in batch rows, or lanes, about as long as the longest text.

    torch's fused kernel runs the lanes. A step between two texts shuts the gates, which zeroes both
    the state and the gradient.
    """

    def __init__(self, runtime: Runtime, size: int, hidden: int, directions: int = 1) -> None:
        super().__init__()
        self._runtime, self._hidden = runtime, hidden
        self.directions = nn.ModuleList(Direction(size, hidden) for _ in range(directions))

    def forward(self, inputs: Tensor, lengths: np.ndarray) -> Tensor:
        """Maps [tokens, size] to states [tokens, directions × hidden], in the products' dtype."""
        dtype, directions = self._runtime.compute_dtype, len(self.directions)
        places, steps, lanes = lay_out(lengths)
        cells = self._runtime.tensor(places)
        gaps = F.pad(inputs.new_zeros(steps * lanes, inputs.shape[1], dtype=dtype), (0, 1), value=1)
        grid = gaps.index_copy_(0, cells, F.pad(inputs.to(dtype), (0, 1)))
        start = grid.new_zeros(directions, lanes, self._hidden)
        weights = [weight for direction in self.directions for weight in direction(dtype)]
        states, _, _ = lstm(
            grid.view(steps, lanes, -1),
            (start, start),
            _in_one_buffer(weights) if grid.is_cuda else weights,
            has_biases=True,
            num_layers=1,
            dropout=0.0,
            train=torch.is_grad_enabled(),
            bidirectional=directions == 2,
            batch_first=False,
        )
        return states.flatten(0, 1).index_select(0, cells)


def _in_one_buffer(weights: list[Tensor]) -> list[Tensor]:
    """Returns the weights as views of one buffer in cuDNN's layout: matrices, then biases."""
    order = sorted(range(len(weights)), key=lambda i: -weights[i].dim())
    buffer = torch.cat([weights[i].flatten() for i in order])
    pieces = dict(zip(order, buffer.split([weights[i].numel() for i in order]), strict=True))
    return [pieces[i].view_as(weight) for i, weight in enumerate(weights)]


def lay_out(lengths: np.ndarray) -> tuple[np.ndarray, int, int]:
    """Returns each token's cell in a flattened [steps, lanes] grid, and that grid's shape.

    Longest first, each text joins the first lane with room for it.
    """
    steps = -(-int(lengths.max()) // _LENGTH_STEP) * _LENGTH_STEP
    used, lane, offset = np.zeros((3, len(lengths)), dtype=np.int64)
    for text in np.argsort(-lengths, kind="stable"):
        lane[text] = np.argmax(used <= steps - lengths[text])
        offset[text] = used[lane[text]]
        used[lane[text]] += lengths[text] + 1
    lanes = int(lane.max()) + 1
    times = spans(offset, lengths)
    return times * lanes + np.repeat(lane, lengths), steps, lanes
