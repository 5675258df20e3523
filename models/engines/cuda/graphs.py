"""CUDA graphs that can be captured while other threads use the GPU.

`torch.cuda.graph` cannot: it synchronises the device, and while it captures, a random draw in any other thread, such as
an attack's, is an error. Nothing here draws from torch's generators, so the driver's own calls are enough.
"""

import ctypes
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache

import torch
from torch import Tensor

RELAXED = 2  # The capture mode that forbids other threads nothing.

_TURN = threading.Lock()


class Graph:
    """`function` at the shapes of `examples`. Graphs share their working memory: make and call them in a `turn`."""

    def __init__(self, function: Callable[..., Tensor], examples: Sequence[Tensor]) -> None:
        self._inputs = [example.clone() for example in examples]
        side = _capture_stream()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            function(*self._inputs)  # Compiles kernels and chooses algorithms, which a capture cannot do.
            side.synchronize()
            self._capture(function)

    def __call__(self, *inputs: Tensor) -> Tensor:
        """The result lasts until the next call of any graph."""
        for static, values in zip(self._inputs, inputs, strict=True):
            static.copy_(values)
        self._launch()
        return self._output

    def _capture(self, function: Callable[..., Tensor]) -> None:
        graph, self._executable = ctypes.c_void_p(), ctypes.c_void_p()
        with torch.cuda.use_mem_pool(_pool()):
            _call("cuStreamBeginCapture_v2", _stream(), RELAXED)
            try:
                self._output = function(*self._inputs)
            finally:
                _call("cuStreamEndCapture", _stream(), ctypes.byref(graph))
        _call("cuGraphInstantiateWithFlags", ctypes.byref(self._executable), graph, ctypes.c_ulonglong(0))
        _call("cuGraphDestroy", graph)

    def _launch(self) -> None:
        _call("cuGraphLaunch", self._executable, _stream())


@contextmanager
def turn() -> Iterator[None]:
    """Queues work behind that of earlier turns. It does not wait for the GPU."""
    with _TURN, torch.cuda.stream(_compute_stream()):
        yield


@cache
def _compute_stream() -> torch.cuda.Stream:
    return torch.cuda.Stream()


@cache
def _capture_stream() -> torch.cuda.Stream:
    """Torch deals streams from a pool for each priority. No one else may be dealt this one during a capture."""
    return torch.cuda.Stream(priority=-1)


@cache
def _pool() -> torch.cuda.MemPool:
    return torch.cuda.MemPool()


@cache
def _driver() -> ctypes.CDLL:
    return ctypes.CDLL("nvcuda" if sys.platform == "win32" else "libcuda.so.1")


def _stream() -> ctypes.c_void_p:
    return ctypes.c_void_p(torch.cuda.current_stream().cuda_stream)


def _call(name: str, *arguments: object) -> None:
    if status := getattr(_driver(), name)(*arguments):
        raise (torch.OutOfMemoryError if status == 2 else RuntimeError)(f"{name} failed with CUDA error {status}.")
