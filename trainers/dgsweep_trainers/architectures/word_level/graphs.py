"""Launching a long chain of small GPU kernels as one CUDA graph."""

from collections.abc import Callable, Sequence
from functools import cache
from weakref import WeakSet

import torch
from torch import Tensor

# Recording costs several ordinary calls, so a shape must first come this many times in a row.
_CALLS_BEFORE_RECORDING = 4
Function = Callable[..., tuple[Tensor, ...]]


class CudaGraphed:
    """Runs a function of tensors as a CUDA graph, once its input shapes repeat.

    The function must need no autograd, and must not change its inputs. Only one shape's graph is
    kept, as each holds memory of its own.
    """

    def __init__(self, function: Function) -> None:
        self._function = function
        self.forget()
        _every.add(self)

    def forget(self) -> None:
        self._streak = 0
        self._latest_shape: object = None
        self._recorded_shape: object = None
        self._graph: torch.cuda.CUDAGraph | None = None
        self._inputs: Sequence[Tensor] = ()
        self._outputs: Sequence[Tensor] = ()

    def __call__(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        if not tensors[0].is_cuda:
            return self._function(*tensors)
        shape = [(tensor.shape, tensor.dtype, tensor.device) for tensor in tensors]
        self._streak = self._streak + 1 if shape == self._latest_shape else 1
        self._latest_shape = shape
        if shape != self._recorded_shape:
            if self._streak < _CALLS_BEFORE_RECORDING:
                return self._function(*tensors)
            self._record(tensors)
        assert self._graph
        for held, tensor in zip(self._inputs, tensors, strict=True):
            held.copy_(tensor)
        self._graph.replay()
        return tuple(output.clone() for output in self._outputs)

    def _record(self, tensors: Sequence[Tensor]) -> None:
        """Records a graph in the previous one's memory pool.

        torch.cuda.graph would empty the allocator's cache each time.
        """
        self._recorded_shape, self._outputs = None, ()
        self._inputs = [tensor.detach().clone() for tensor in tensors]
        graph, pool = torch.cuda.CUDAGraph(), self._graph.pool() if self._graph else None
        torch.cuda.synchronize()
        with torch.cuda.stream(_recording_stream(tensors[0].device)):
            # The matrix library sets itself up for a stream, which a graph cannot record.
            self._function(*self._inputs)
            graph.capture_begin(pool, capture_error_mode="thread_local")
            try:
                self._outputs = self._function(*self._inputs)
            finally:
                graph.capture_end()
        torch.cuda.synchronize()
        self._graph, self._recorded_shape = graph, self._latest_shape


_every: WeakSet[CudaGraphed] = WeakSet()


def forget_graphs() -> None:
    """Frees the memory of every graph, as the next stack will have other shapes."""
    for function in _every:
        function.forget()


@cache
def _recording_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)
