"""Dense and sparse matrix products with a leading model axis."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F


def is_shared(weight: Tensor) -> bool:
    """Returns whether all models are views of one, as they are when the Fisher is measured."""
    return len(weight) > 1 and weight.stride(0) == 0


def refuse_second_derivatives(network: str) -> None:
    """Raises if a hand-written backward pass is itself being differentiated."""
    # A backward pass records a graph only if it was called with `create_graph`.
    if torch.is_grad_enabled():
        raise ValueError(
            f"{network} has no second derivatives, which a penalty on its gradients needs; use"
            " cnn, or an architecture from a plug-in"
        )


def product(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Multiplies [models, rows, inputs] by [models, inputs, outputs], in the former's precision."""
    weight = weight.to(x.dtype)
    if is_shared(weight):
        y = _SharedProduct.apply(x, weight)
        return y if bias is None else y.add_(bias.to(x.dtype))
    return torch.bmm(x, weight) if bias is None else torch.baddbmm(bias.to(x.dtype), x, weight)


class _SharedProduct(torch.autograd.Function):
    """One large product in place of many small ones. Each model still gets its own gradient."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(x, weight)
        return x @ weight[0].detach()

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, Tensor]:
        (x, weight), gradient = ctx.saved_tensors, gradients[0].contiguous()
        # The gradient takes the weight's own layout, which may be a transpose.
        is_transposed = weight.stride(-1) != 1
        of_weight = torch.bmm(gradient.mT, x).mT if is_transposed else torch.bmm(x.mT, gradient)
        return gradient @ weight[0].T, of_weight


def summed_rows(table: Tensor, rows: Tensor, factors: Tensor | None = None) -> Tensor:
    """Returns Σₖ factors[..., k] · table[rows[..., k]], accumulated in at least float32."""
    factors = None if factors is None else factors.flatten(0, -2)
    sums = F.embedding_bag(rows.flatten(0, -2), table, mode="sum", per_sample_weights=factors)
    return sums.unflatten(0, rows.shape[:-1])


def summed_by_key(
    table: Tensor, rows: Tensor, keys: Tensor, count: int, factors: Tensor | None = None
) -> Tensor:
    """Adds factors[i] · table[rows[i]] to row keys[i] of `count` rows.

    index_add_ would round to the table's precision after every term.
    """
    order, starts = _grouped(keys, count)
    return F.embedding_bag(
        rows.index_select(0, order),
        table,
        starts,
        mode="sum",
        per_sample_weights=None if factors is None else factors.index_select(0, order),
    )


def _grouped(keys: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Returns the order that sorts the keys, and where each key starts in that order."""
    if keys.is_cpu:
        # NumPy sorts small integers by radix, nine times faster.
        order = torch.from_numpy(
            keys.numpy().astype(np.min_scalar_type(count)).argsort(kind="stable")
        )
    else:
        order = keys.argsort(stable=True)
    every_key = torch.arange(count, device=keys.device)
    return order, torch.searchsorted(keys.index_select(0, order), every_key)
