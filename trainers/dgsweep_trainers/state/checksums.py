"""Tensors as safetensors bytes with a checksum, which that format lacks."""

import json
import zlib
from functools import cache

import safetensors
import safetensors.torch
import torch

from dgsweep_trainers.state.tensors import bytes_of, checksum
from dgsweep_trainers.state.weights import Weights

_CHECKSUM = "crc32"
# A file starts with the length of its header.
_LENGTH_BYTES = 8


def to_checked_bytes(tensors: Weights) -> bytes:
    return b"".join(checked_parts(tensors))


def checked_parts(tensors: Weights) -> list[memoryview]:
    """Returns the file in parts that are views of the tensors, which safetensors would copy."""
    tensors = {name: value.detach().cpu().contiguous() for name, value in tensors.items()}
    tensors[_CHECKSUM] = torch.tensor(_checksum(tensors))
    header, parts, end = {}, [], 0
    # The widest numbers go first, so that all are aligned.
    for name, tensor in sorted(tensors.items(), key=lambda item: -item[1].itemsize):
        parts.append(bytes_of(tensor))
        start, end = end, end + tensor.nbytes
        kind = _name_of(tensor.dtype)
        header[name] = {"dtype": kind, "shape": tensor.shape, "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % _LENGTH_BYTES)
    return [memoryview(len(text).to_bytes(_LENGTH_BYTES, "little") + text), *parts]


def from_checked_bytes(data: bytes) -> Weights | None:
    """Returns the tensors, or None if the data is damaged."""
    try:
        tensors = safetensors.torch.load(data)
    except safetensors.SafetensorError:
        return None
    return tensors if tensors.pop(_CHECKSUM, None) == _checksum(tensors) else None


@cache
def _name_of(dtype: torch.dtype) -> str:
    empty = safetensors.torch.save({"tensor": torch.empty(0, dtype=dtype)})
    return json.loads(empty[_LENGTH_BYTES:])["tensor"]["dtype"]


def _checksum(tensors: Weights) -> int:
    total = 0
    for name in sorted(tensors):
        total = checksum(tensors[name], zlib.crc32(name.encode(), total))
    return total
