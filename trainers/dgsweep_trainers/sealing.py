"""Tensors as safetensors bytes with a checksum, which that format lacks."""

import zlib

import safetensors
import safetensors.torch
import torch

from dgsweep_trainers.weights import Weights

_CHECKSUM = "crc32"


def seal(tensors: Weights) -> bytes:
    tensors = {name: value.detach().cpu().contiguous() for name, value in tensors.items()}
    return safetensors.torch.save(tensors | {_CHECKSUM: torch.tensor(_checksum(tensors))})


def unseal(data: bytes) -> Weights | None:
    """None if the data is damaged."""
    try:
        tensors = safetensors.torch.load(data)
    except safetensors.SafetensorError:
        return None
    return tensors if tensors.pop(_CHECKSUM, None) == _checksum(tensors) else None


def _checksum(tensors: Weights) -> int:
    checksum = 0
    for name in sorted(tensors):
        checksum = zlib.crc32(tensors[name].numpy().data, zlib.crc32(name.encode(), checksum))
    return checksum
