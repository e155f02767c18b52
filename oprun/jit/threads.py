"""Runs a kernel on several threads at once."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from oprun.core.tensors import Array, DType, ceil_div
from oprun.jit import crew, settings
from oprun.jit.compiler import Jitted
from oprun.jit.handoff import Orders, orders
from oprun.jit.values import CACHE_LINE

BYTES_PER_THREAD = 192 * 1024
"""With less to do than this, a thread takes longer to wake than it saves."""


class Scratch(NamedTuple):
    """An argument in whose place each thread gets an unset array of its own, on a cache line."""

    size: int
    dtype: DType


def threads_for(nbytes: int) -> int:
    """How many threads are worth using to read and write so many bytes."""
    return min(nbytes // BYTES_PER_THREAD, settings.current.get().threads) or 1


def parallel(kernel: Jitted, count: int, nbytes: int, *arguments: object) -> bool:
    """Call `kernel(work, *arguments)` on enough threads for `nbytes`, sharing `count` items.

    Tells whether any of the calls returned something true, which is how one reports bad data.
    """
    return Launch(kernel, count, nbytes, *arguments)()


_Prepared: TypeAlias = tuple[Callable[..., Any], Orders, list[tuple[int, int, DType]]]
"""The machine code, its orders, and the place and size of each scratch for all threads."""


class Launch:
    """A call of `parallel` that lacks only its leading tensors, and is quick to repeat.

    Their dtypes must be the same each time, unless the kernel is to see them all as `dtype`.
    """

    def __init__(
        self,
        kernel: Jitted,
        count: int,
        nbytes: int,
        *arguments: object,
        dtype: DType | None = None,
    ) -> None:
        self._kernel, self._count, self._arguments, self._dtype = kernel, count, arguments, dtype
        self._workers = min(threads_for(nbytes), max(count, 1)) - 1
        self._prepared: _Prepared | None = None

    def __call__(self, *tensors: Array | None) -> bool:
        function, told, rooms = self._prepared or self._prepare(tensors)
        if self._workers:
            crew.rouse(self._workers)
        if not rooms:
            return bool(function(told, *tensors, *self._arguments))
        arguments = [told, *tensors, *self._arguments]
        for at, size, dtype in rooms:
            arguments[at] = np.empty(size, dtype)
        return bool(function(*arguments))

    def _prepare(self, tensors: Sequence[Array | None]) -> _Prepared:
        if self._dtype is not None:
            tensors = [np.empty(0, self._dtype)] * len(tensors)
        arguments: list[object] = [*tensors, *self._arguments]
        threads, strides, rooms = self._workers + 1, [0] * len(arguments), []
        for at, value in enumerate(arguments):
            if type(value) is Scratch:
                per_line = CACHE_LINE // value.dtype.itemsize
                lines = ceil_div(value.size, per_line)
                strides[at], arguments[at] = lines * CACHE_LINE, np.empty(0, value.dtype)
                rooms.append((at + 1, (threads * lines + 1) * per_line, value.dtype))
        told = orders(self._count, threads, strides)
        self._prepared = (self._kernel.compiled_for((told, *arguments)), told, rooms)
        return self._prepared
