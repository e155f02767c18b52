"""Runs a kernel on several threads at once."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from oprun.jit import crew, settings
from oprun.jit.compiler import Kernel
from oprun.jit.outputs import aligned_bytes
from oprun.jit.work import all_of, counter
from oprun.tensors import Array, DType

BYTES_PER_THREAD = 384 * 1024
"""With less to do than this, a thread takes longer to wake than it saves."""

SHARES_PER_THREAD = 4
"""Runs shrink as the work runs out, so that all threads end together even if one is held up."""

SMALL_SCRATCH = 16 * 1024
"""From this size on, it is worth the time to start on a cache line."""


class Scratch(NamedTuple):
    """An argument of `parallel` in whose place each thread gets an unset array of its own."""

    size: int
    dtype: DType


def threads_for(nbytes: int) -> int:
    """How many threads are worth using to read and write so many bytes."""
    return min(nbytes // BYTES_PER_THREAD, settings.current.get().threads) or 1


def parallel(kernel: Kernel, count: int, nbytes: int, *arguments: object) -> bool:
    """Call `kernel(work, *arguments)` on enough threads for `nbytes`, sharing `count` items.

    Tells whether any of the calls returned something true, which is how one reports bad data.
    """
    threads = min(threads_for(nbytes), count)
    own = _with_scratch(arguments) if Scratch in map(type, arguments) else arguments
    if threads <= 1:
        return bool(kernel(all_of(count), *own))
    work = counter(count, threads * SHARES_PER_THREAD)
    compiled = kernel.compiled_for((work, *own))
    others = [(work, *_with_scratch(arguments)) for _ in range(threads - 1)]
    return crew.run(compiled, (work, *own), others)


class Launch:
    """A call of `parallel` that lacks only its leading tensors, whose dtypes the first settles."""

    def __init__(self, kernel: Kernel, count: int, elements: int, *arguments: object) -> None:
        self.count = count
        self._kernel = kernel
        self._elements = elements
        self._arguments = arguments
        self._work = all_of(count)
        self._compiled: dict[DType, Callable[..., Any]] = {}

    def __call__(self, first: Array, *others: Array | None) -> bool:
        nbytes = self._elements * first.itemsize
        if nbytes >= 2 * BYTES_PER_THREAD:
            return parallel(self._kernel, self.count, nbytes, first, *others, *self._arguments)
        arguments = (self._work, first, *others, *self._arguments)
        if first.dtype not in self._compiled:
            self._compiled[first.dtype] = self._kernel.compiled_for(arguments)
        return bool(self._compiled[first.dtype](*arguments))


def _with_scratch(arguments: tuple[object, ...]) -> tuple[object, ...]:
    return tuple([_allocate(*value) if type(value) is Scratch else value for value in arguments])


def _allocate(size: int, dtype: DType) -> Array:
    nbytes = size * np.dtype(dtype).itemsize
    return np.empty(size, dtype) if nbytes < SMALL_SCRATCH else aligned_bytes(nbytes).view(dtype)
