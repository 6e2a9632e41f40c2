"""The device and the precision that a stack trains with."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from dgsweep_trainers.devices.process import is_borrowed, keep_freed_memory
from dgsweep_trainers.devices.process_group import SINGLE_PROCESS, ProcessGroup


@dataclass(frozen=True)
class Runtime:
    device: torch.device
    # Weights, losses and optimisers use `dtype`; the backbone's products use `compute_dtype`.
    dtype: torch.dtype = torch.float32
    compute_dtype: torch.dtype = torch.float32
    process_group: ProcessGroup = SINGLE_PROCESS
    # The memory for a step's activations. It changes how long a step takes, and no number.
    activation_bytes: float = math.inf

    @classmethod
    def choose(
        cls, device: torch.device, precision: str, process_group: ProcessGroup = SINGLE_PROCESS
    ) -> "Runtime":
        if precision == "auto":
            precision = "bfloat16" if _has_bfloat16(device) else "float32"
        compute_dtype = getattr(torch, precision)
        dtype = torch.promote_types(compute_dtype, torch.float32)
        return cls(device, dtype, compute_dtype, process_group)

    def tensor(self, array: np.ndarray) -> Tensor:
        """Moves an array to the device, as `dtype` if it holds real numbers."""
        dtype = self.dtype if array.dtype.kind == "f" else None
        return sent(torch.from_numpy(array), self.device, dtype)

    def seed_default_generator(self, seed: int) -> None:
        # torch.manual_seed visits every kind of device, which is too slow to do at each step.
        if self.device.type == "cuda":
            torch.cuda.manual_seed(seed)
        else:
            torch.default_generator.manual_seed(seed)

    @contextmanager
    def full_precision(self) -> Iterator[None]:
        """Computes in `dtype` within the block.

        It changes this object in place, because the layers of a built model all refer to it.
        """
        usual = self.compute_dtype
        object.__setattr__(self, "compute_dtype", self.dtype)
        try:
            yield
        finally:
            object.__setattr__(self, "compute_dtype", usual)

    def describe(self) -> dict[str, str]:
        on_gpu = self.device.type == "cuda"
        return {
            "device": torch.cuda.get_device_name(self.device) if on_gpu else self.device.type,
            "precision": str(self.compute_dtype).removeprefix("torch."),
            "threads": str(torch.get_num_threads()),
            "workers": str(self.process_group.size),
            "torch": torch.__version__,
        }


def sent(tensor: Tensor, device: torch.device, dtype: torch.dtype | None = None) -> Tensor:
    """Moves a tensor from the CPU, without waiting for a GPU's earlier work."""
    if device.type == "cuda":
        # A copy from ordinary memory may wait, whatever non_blocking says.
        tensor = tensor.contiguous().pin_memory()
    return tensor.to(device, dtype, non_blocking=True)


def default_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def tune_process(threads: int) -> None:
    """Prepares a process that will do nothing but train."""
    torch.set_num_threads(threads)
    # Adam's moments for rare words decay into denormals, which are slow on most CPUs. Threads that
    # start meanwhile would flush them for good.
    torch.set_flush_denormal(threads == 1 or not is_borrowed())
    keep_freed_memory()


def _has_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu.get_capabilities().get("avx512_bf16", False)
