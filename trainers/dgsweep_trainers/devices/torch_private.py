"""Every private or undocumented name of torch that dgsweep uses.

Each is looked up when it is called, so a name that only a GPU needs cannot stop a run on a CPU.
"""

from collections.abc import Callable
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor, nn


def _find(owner: object, name: str) -> Any:
    try:
        return attrgetter(name)(owner)
    except AttributeError:
        raise RuntimeError(
            f"torch {torch.__version__} lacks `{name}`, a private name that dgsweep needs; install"
            " a version that is tested: torch 2.11 on a GPU, or 2.13 on CPUs"
        ) from None


def _function(name: str) -> Callable[..., Any]:
    return lambda *arguments, **options: _find(torch, name)(*arguments, **options)


# These run at every step. On a GPU, a loop would launch a kernel for each of hundreds of tensors.
foreach_add_ = _function("_foreach_add_")
foreach_addcmul_ = _function("_foreach_addcmul_")
foreach_div_ = _function("_foreach_div_")
foreach_lerp_ = _function("_foreach_lerp_")
foreach_mul_ = _function("_foreach_mul_")
foreach_zero_ = _function("_foreach_zero_")
# Public operations give these only in several passes, most of them with other rounding.
mse_loss_backward = _function("ops.aten.mse_loss_backward")
sigmoid_backward = _function("ops.aten.sigmoid_backward")
softmax_backward = _function("ops.aten._softmax_backward_data")
tanh_backward = _function("ops.aten.tanh_backward")
# torch.nn.attention.varlen wraps this kernel, but has no dropout.
flash_attention = _function("ops.aten._flash_attention_forward")
# nn.LSTM calls this kernel, but only with weights that it owns.
lstm = _function("lstm")


def own_buffers(module: nn.Module) -> dict[str, Tensor | None]:
    """Returns the module's live dictionary of buffers. `named_buffers` omits those set to None."""
    return _find(module, "_buffers")


def is_persistent(module: nn.Module, buffer: str) -> bool:
    return buffer not in _find(module, "_non_persistent_buffers_set")


def has_hooks(module: nn.Module) -> bool:
    kinds = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
    return any(_find(module, kind) for kind in kinds)
