"""Runs a kernel on several threads at once."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from oprun.jit import crew, settings
from oprun.jit.compiler import Kernel
from oprun.jit.handoff import Orders, orders
from oprun.jit.values import CACHE_LINE
from oprun.tensors import Array, DType, ceil_div

BYTES_PER_THREAD = 192 * 1024
"""With less to do than this, a thread takes longer to wake than it saves."""


class Scratch(NamedTuple):
    """An argument in whose place each thread gets an unset array of its own, on a cache line."""

    size: int
    dtype: DType


def threads_for(nbytes: int) -> int:
    """How many threads are worth using to read and write so many bytes."""
    return min(nbytes // BYTES_PER_THREAD, settings.current.get().threads) or 1


def parallel(kernel: Kernel, count: int, nbytes: int, *arguments: object) -> bool:
    """Call `kernel(work, *arguments)` on enough threads for `nbytes`, sharing `count` items.

    Tells whether any of the calls returned something true, which is how one reports bad data.
    """
    return Launch(kernel, count, nbytes, *arguments)()


class _Call(NamedTuple):
    function: Callable[..., Any]
    told: Orders
    workers: int
    rooms: list[tuple[int, Scratch]]
    """The arguments that are scratch, each with what all the threads need together."""


class Launch:
    """A call of `parallel` that lacks only its leading tensors. It is quicker to repeat."""

    def __init__(self, kernel: Kernel, count: int, nbytes: int, *arguments: object) -> None:
        self._kernel = kernel
        self._count = count
        self._nbytes = nbytes
        self._arguments = arguments
        self._calls: dict[tuple[object, ...], _Call] = {}

    def __call__(self, *tensors: Array | None) -> bool:
        threads = threads_for(self._nbytes) if self._count > 1 else 1
        key: tuple[object, ...] = (threads,)
        for tensor in tensors:
            key += (None if tensor is None else tensor.dtype,)
        call = self._calls.get(key)
        if call is None:
            call = self._calls[key] = self._prepare(min(threads, self._count) or 1, tensors)
        function, told, workers, rooms = call
        if workers:
            crew.rouse(workers)
        arguments = [told, *tensors, *self._arguments]
        for at, room in rooms:
            arguments[at] = np.empty(*room)
        return bool(function(*arguments))

    def _prepare(self, threads: int, tensors: Sequence[Array | None]) -> _Call:
        arguments: list[object] = [*tensors, *self._arguments]
        strides, rooms = [0] * len(arguments), []
        for at, value in enumerate(arguments):
            if type(value) is Scratch:
                per_line = CACHE_LINE // value.dtype.itemsize
                lines = ceil_div(value.size, per_line)
                strides[at], arguments[at] = lines * CACHE_LINE, np.empty(0, value.dtype)
                rooms.append((at + 1, Scratch((threads * lines + 1) * per_line, value.dtype)))
        told = orders(self._count, threads, strides)
        return _Call(self._kernel.compiled_for((told, *arguments)), told, threads - 1, rooms)
