"""The worker threads. They start when first needed, and are shared by every calling thread."""

import contextlib
import ctypes
import functools
import os
import queue
import sys
import threading
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from oprun.jit.signals import set_and_wait
from oprun.jit.work import bell

Arguments: TypeAlias = tuple[object, ...]

_UNHEEDED = np.zeros(1, np.int64)
_current_core = ctypes.PyDLL(None).sched_getcpu if sys.platform == "linux" else None


def run(function: Callable[..., Any], own: Arguments, others: list[Arguments]) -> bool:
    """Call `function` here, and with each of `others` on a worker if one turns up in time.

    Tells whether any of the calls returned something true.
    """
    offers = [_Offer(function, arguments) for arguments in others]
    try:
        _crew.post(offers)
        found = bool(function(*own))
    finally:
        results = [offer.settle() for offer in offers]
    return found or any(results)


@functools.cache
def _set_and_wait() -> Callable[..., Any]:
    return set_and_wait.compiled_for((bell, bell, 0))


class _Offer:
    def __init__(self, function: Callable[..., Any], arguments: Arguments) -> None:
        self.done = np.zeros(1, np.int64)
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
        if self._running.locked():
            _set_and_wait()(_UNHEEDED, self.done, 0)
        with self._running:
            self._arguments = ()
        if isinstance(self._result, Exception):
            raise self._result
        return bool(self._result)


class _Crew:
    def __init__(self) -> None:
        self.disband()

    def disband(self) -> None:
        self._offers: queue.SimpleQueue[_Offer] = queue.SimpleQueue()
        self._workers: list[threading.Thread] = []
        self._avoided: tuple[int, int] | None = None

    def post(self, offers: list[_Offer]) -> None:
        while len(self._workers) < len(offers):
            worker = threading.Thread(target=self._serve, args=[_set_and_wait()], daemon=True)
            try:
                worker.start()
            except RuntimeError:  # The system allows no more, and those there are will do.
                break
            self._workers.append(worker)
        if _current_core is not None:
            self._avoid(_current_core())
        for offer in offers[: len(self._workers)]:
            self._offers.put(offer)

    def _avoid(self, core: int) -> None:
        """Linux tends to wake a thread on its waker's core, where the two would only take turns."""
        if self._avoided != (core, len(self._workers)):
            self._avoided = (core, len(self._workers))
            with contextlib.suppress(OSError):  # There may be no other core to go to.
                others = os.sched_getaffinity(0) - {core}
                for worker in self._workers:
                    assert worker.native_id is not None
                    os.sched_setaffinity(worker.native_id, others)

    def _serve(self, set_and_wait: Callable[..., Any]) -> None:
        while True:
            offer = self._offers.get()
            offer.take()
            if self._offers.empty():
                set_and_wait(offer.done, bell, bell.item())
            else:
                offer.done[0] = 1


_crew = _Crew()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_crew.disband)
