"""Runs a kernel on several threads at once."""

import os
import queue
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from oprun.jit import settings
from oprun.jit.compiler import Kernel
from oprun.jit.work import counter
from oprun.tensors import Array, DType

BYTES_PER_THREAD = 384 * 1024
"""With less to do than this, a thread takes longer to wake than it saves."""

RUNS_PER_THREAD = 16
"""Short runs let the others make up for a thread that starts late or is held up."""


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
    if threads <= 1:
        return bool(kernel(counter(count, count), *_with_scratch(arguments)))
    work = counter(count, max(count // (threads * RUNS_PER_THREAD), 1))
    own = (work, *_with_scratch(arguments))
    compiled = kernel.compiled_for(own)
    offers = [_Offer(compiled, (work, *_with_scratch(arguments))) for _ in range(threads - 1)]
    try:
        _crew.post(offers)
        found = bool(compiled(*own))
    finally:
        results = [offer.settle() for offer in offers]
    return found or any(results)


class Launch(NamedTuple):
    """A call of `parallel` that lacks only its leading arguments: tensors, or None."""

    kernel: Kernel
    items: int
    arguments: tuple[object, ...]

    def __call__(self, *tensors: Array | None) -> bool:
        nbytes = sum([tensor.nbytes for tensor in tensors if tensor is not None])
        return parallel(self.kernel, self.items, nbytes, *tensors, *self.arguments)


def _with_scratch(arguments: tuple[object, ...]) -> list[object]:
    return [np.empty(*value) if type(value) is Scratch else value for value in arguments]


class _Offer:
    """A chance for a worker to join in a call. The caller never waits for one to turn up."""

    def __init__(self, function: Callable[..., Any], arguments: tuple[object, ...]) -> None:
        self._function = function
        self._arguments = arguments
        self._running = threading.Lock()
        self._result: object = None

    def take(self) -> None:
        with self._running:
            try:
                if self._arguments:
                    self._result = self._function(*self._arguments)
            except Exception as error:
                self._result = error

    def settle(self) -> bool:
        """Wait for the worker that took this, or else withdraw it."""
        with self._running:
            self._arguments = ()
        if isinstance(self._result, Exception):
            raise self._result
        return bool(self._result)


class _Crew:
    """Worker threads, started when first needed and shared by every calling thread."""

    def __init__(self) -> None:
        self.disband()

    def disband(self) -> None:
        self._offers: queue.SimpleQueue[_Offer] = queue.SimpleQueue()
        self._size = 0

    def post(self, offers: list[_Offer]) -> None:
        while self._size < len(offers):
            self._size += 1
            try:
                threading.Thread(target=self._serve, name="oprun-cpu", daemon=True).start()
            except RuntimeError:  # The system allows no more, and those there are will do.
                break
        for offer in offers:
            self._offers.put(offer)

    def _serve(self) -> None:
        while True:
            self._offers.get().take()


_crew = _Crew()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_crew.disband)
