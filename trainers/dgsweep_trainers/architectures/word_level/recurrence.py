"""The LSTM recurrence for a stack of models.

The kernel behind nn.LSTM has no model axis. On a CPU it is still fastest, called once per model.
A GPU, and the Fisher with its many models of one text, need them all in each operation.
"""

from typing import Any

import torch
from torch import Tensor

from dgsweep_trainers.architectures.word_level.graphs import CudaGraphed
from dgsweep_trainers.architectures.word_level.products import is_shared, refuse_second_derivatives
from dgsweep_trainers.devices.torch_private import lstm, sigmoid_backward, tanh_backward


def suits_library(weight: Tensor) -> bool:
    return weight.is_cpu and not is_shared(weight)


def library_recurrence(inputs: Tensor, weight: Tensor, recurrent: Tensor, bias: Tensor) -> Tensor:
    """Maps inputs [models, time, batch, size] to states [..., hidden], with nn.LSTM's weights."""
    parts = [part.to(inputs.dtype) for part in (inputs, weight, recurrent, bias.flatten(1))]
    start = [inputs.new_zeros(1, inputs.shape[2], recurrent.shape[2])] * 2
    second_bias, learning = inputs.new_zeros(bias.shape[-1]), torch.is_grad_enabled()
    states = [
        lstm(x, start, [*weights, second_bias], True, 1, 0.0, learning, False, False)[0]
        for x, *weights in zip(*parts, strict=True)
    ]
    return torch.stack(states)


class Recurrence(torch.autograd.Function):
    """Maps input projections [time, models, batch, 4 × hidden] to states [..., hidden].

    The four blocks are nn.LSTM's: the input and forget gates, the candidate and the output gate.
    The backward pass is written out, as autograd would record ten small operations per time step.
    """

    @staticmethod
    def forward(ctx: Any, projections: Tensor, weight: Tensor) -> Tensor:
        weight = weight[:1] if is_shared(weight) else weight
        states, *others = _forward(projections, weight)
        ctx.save_for_backward(weight, states, *others)
        return states[1:].clone()

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, ...]:
        refuse_second_derivatives("on a GPU, the LSTM")
        return _backward(gradients[0], *ctx.saved_tensors)


@CudaGraphed
def _forward(projections: Tensor, weight: Tensor) -> tuple[Tensor, ...]:
    steps, hidden = len(projections), weight.shape[1]
    gates = projections.clone(memory_format=torch.contiguous_format)
    cells, states = gates.new_zeros(2, steps + 1, *gates.shape[1:3], hidden).unbind()
    squashed = torch.empty_like(cells[1:])
    cell, state = cells.unbind(), states.unbind()
    blocks = (gates, gates[..., : 2 * hidden], *gates.split(hidden, dim=-1), squashed)
    for t, step in enumerate(zip(*(block.unbind() for block in blocks), strict=True)):
        whole, cell_gates, admit, forget, candidate, output, squashed_cell = step
        _add_product(whole, state[t], weight)
        cell_gates.sigmoid_()
        output.sigmoid_()
        torch.mul(admit, candidate.tanh_(), out=cell[t + 1]).addcmul_(forget, cell[t])
        torch.mul(output, torch.tanh(cell[t + 1], out=squashed_cell), out=state[t + 1])
    return states, gates, cells, squashed


@CudaGraphed
def _backward(gradient: Tensor, weight: Tensor, *saved: Tensor) -> tuple[Tensor, ...]:
    states, gates, cells, squashed = saved
    hidden = weight.shape[1]
    admit, forget, candidate, output = gates.split(hidden, dim=-1)
    # Every factor that does not depend on later steps is computed for all steps at once.
    local = [
        sigmoid_backward(candidate, admit),
        sigmoid_backward(cells[:-1], forget),
        tanh_backward(admit, candidate),
        sigmoid_backward(squashed, output),
    ]
    d_gates = torch.stack(local, dim=-2)
    d_flat = d_gates.flatten(-2)
    d_states = gradient.clone(memory_format=torch.contiguous_format)
    d_cell = torch.zeros_like(cells[0])
    d_cell_by_block, transposed = d_cell.unsqueeze(-2), weight.mT.contiguous()
    to_cells = tanh_backward(output, squashed)
    blocks = (d_states, to_cells, forget, d_gates[..., 3, :], d_gates[..., :3, :])
    steps = zip(*(block.unbind() for block in (*blocks, d_flat)), strict=True)
    d_next = None
    for d_state, to_cell, forget_now, d_output, d_others, d_whole in reversed(list(steps)):
        if d_next is not None:
            _add_product(d_state, d_next, transposed)
        d_cell.addcmul_(d_state, to_cell)
        d_output.mul_(d_state)
        d_others.mul_(d_cell_by_block)
        d_cell.mul_(forget_now)
        d_next = d_whole
    by_model = [part.transpose(0, 1).flatten(1, 2) for part in (states[:-1], d_flat)]
    return d_flat, torch.bmm(by_model[1].mT, by_model[0]).mT


def _add_product(total: Tensor, x: Tensor, weight: Tensor) -> None:
    if len(weight) < len(x):
        total, x = total.view(1, -1, total.shape[-1]), x.view(1, -1, x.shape[-1])
    total.baddbmm_(x, weight)
