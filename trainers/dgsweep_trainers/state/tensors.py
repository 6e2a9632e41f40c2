"""The training state of a model: what `state_dict` holds, with a tied parameter only once.

The best epoch, averaging, checkpoints, inheritance and export all use this definition. Each looks
the tensors up by name every time, because a method may rebind, resize or add a buffer.
"""

import zlib
from collections.abc import Collection, Iterator

import torch
from torch import Tensor, nn

from dgsweep_trainers.devices.torch_private import is_persistent, own_buffers
from dgsweep_trainers.state.weights import Weights


def state(model: nn.Module) -> Weights:
    return {**dict(model.named_parameters()), **buffers(model)}


def trainable(model: nn.Module) -> Weights:
    """Returns the parameters that are not frozen. No others are decayed, stepped or measured."""
    return {name: p for name, p in model.named_parameters() if p.requires_grad}


def buffers(model: nn.Module) -> Weights:
    """Returns the persistent buffers. A model recomputes its other buffers itself."""
    return {name: buffer for name, buffer in buffer_slots(model) if buffer is not None}


def buffer_slots(model: nn.Module) -> Iterator[tuple[str, Tensor | None]]:
    """Yields the persistent buffers by name, including those that are None for now."""
    for path, owner in model.named_modules():
        for name, buffer in own_buffers(owner).items():
            if is_persistent(owner, name):
                yield f"{path}.{name}" if path else name, buffer


def copied(tensors: Weights) -> Weights:
    return {name: tensor.detach().clone() for name, tensor in tensors.items()}


def loadable(model: nn.Module, names: Collection[str]) -> list[str]:
    """Returns the names that belong to a module that the model has."""
    paths = {path for path, _ in model.named_modules()}
    return [name for name in names if name.rpartition(".")[0] in paths]


def load(model: nn.Module, values: Weights, device: torch.device) -> None:
    """Copies the values into the model, resizing its tensors. An unknown name becomes a buffer."""
    loaded: set[Tensor] = set()
    for name, value in values.items():
        owner, attribute = _place(model, name)
        tensor = getattr(owner, attribute, None)
        if isinstance(tensor, nn.Parameter) and tensor.shape == value.shape:
            tensor.data.copy_(value)
            continue
        copy = value.detach().to(device, copy=True)
        # Two buffers that are one tensor now may have been two when the values were taken.
        if tensor is None or (tensor in loaded and not torch.equal(tensor, copy)):
            owner.register_buffer(attribute, copy)
        else:
            # Writing into it could change another tensor, of which it is a view.
            tensor.data = copy
            loaded.add(tensor)


def drop_buffers(model: nn.Module, kept: Collection[str], slots: Collection[str]) -> None:
    """Removes the buffers that are not in `kept`. Those in `slots` are set to None instead."""
    for name in buffers(model).keys() - set(kept):
        if name in slots:
            setattr(*_place(model, name), None)
        else:
            delattr(*_place(model, name))


def checksum(tensor: Tensor, start: int = 0) -> int:
    return zlib.crc32(bytes_of(tensor), start)


def bytes_of(tensor: Tensor) -> memoryview:
    flat = tensor.detach().cpu().contiguous().as_strided([tensor.numel()], [1])
    return flat.view(torch.uint8).numpy().data


def _place(model: nn.Module, name: str) -> tuple[nn.Module, str]:
    path, _, attribute = name.rpartition(".")
    return model.get_submodule(path), attribute
