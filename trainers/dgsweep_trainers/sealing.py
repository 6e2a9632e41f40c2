"""Tensors as safetensors bytes with a checksum, which that format lacks."""

import zlib
from collections import Counter

import safetensors
import safetensors.torch
import torch

from dgsweep_trainers.state import checksum
from dgsweep_trainers.weights import Weights

_CHECKSUM = "crc32"


def seal(tensors: Weights) -> bytes:
    tensors = {name: value.detach().cpu().contiguous() for name, value in tensors.items()}
    # safetensors refuses tensors that share memory, such as a buffer that is a view of a weight.
    users = Counter(value.untyped_storage().data_ptr() for value in tensors.values())
    tensors |= {
        n: t.clone() for n, t in tensors.items() if users[t.untyped_storage().data_ptr()] > 1
    }
    return safetensors.torch.save(tensors | {_CHECKSUM: torch.tensor(_checksum(tensors))})


def unseal(data: bytes) -> Weights | None:
    """None if the data is damaged."""
    try:
        tensors = safetensors.torch.load(data)
    except safetensors.SafetensorError:
        return None
    return tensors if tensors.pop(_CHECKSUM, None) == _checksum(tensors) else None


def _checksum(tensors: Weights) -> int:
    total = 0
    for name in sorted(tensors):
        total = checksum(tensors[name], zlib.crc32(name.encode(), total))
    return total
