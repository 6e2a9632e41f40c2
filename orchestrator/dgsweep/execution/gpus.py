"""Whether a process can use its GPU, and how much of it."""

import gc
import socket
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from dgsweep.errors import DgsweepError
from dgsweep_trainers.architectures.word_level.graphs import forget_graphs

# What each process's CUDA context and libraries take of the card, beside torch's tensors.
_CONTEXT_BYTES = 2**29


class GpuError(DgsweepError):
    """The GPU will not do, whichever stage is tried on it."""


def take_gpu(index: int) -> None:
    check_gpu(f"cuda:{index}")
    torch.cuda.set_device(index)


def check_gpu(device: str = "cuda") -> None:
    if cause := _fault(device):
        raise GpuError(
            f"torch {torch.__version__} cannot use the GPU of {socket.gethostname()} ({cause})."
            " Install a build of torch that suits the card and its driver, or set resources.gpus"
            " to 0 to train on CPUs."
        )


def is_broken() -> bool:
    """Whether every CUDA call now fails, as it does after an illegal memory access."""
    return bool(_fault("cuda"))


def memory_of(share: float) -> float:
    """Returns the bytes of tensors that this share of the card has room for."""
    return max(0, share * torch.cuda.get_device_properties().total_memory - _CONTEXT_BYTES)


@contextmanager
def held_to(share: float) -> Iterator[None]:
    """Limits the process to its share of the GPU's memory, which Ray only counts."""
    if not share:
        yield
        return
    before = torch.cuda.get_per_process_memory_fraction()
    fraction = memory_of(share) / torch.cuda.get_device_properties().total_memory
    torch.cuda.set_per_process_memory_fraction(min(before, fraction))
    try:
        yield
    finally:
        if not is_broken():
            forget_graphs()
            gc.collect()
            torch.cuda.empty_cache()
            torch.cuda.set_per_process_memory_fraction(before)


def _fault(device: str) -> str:
    """Runs a kernel and returns the error, if any. The build may have no code for a listed card."""
    try:
        torch.ones(1, device=device).add_(1).item()
    except torch.OutOfMemoryError:
        return ""
    # A build without CUDA fails an assertion.
    except (RuntimeError, AssertionError) as error:
        return str(error).strip().partition("\n")[0]
    return ""
