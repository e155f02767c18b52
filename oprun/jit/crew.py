"""The worker threads. They start when first needed, and are shared by every calling thread."""

import contextlib
import ctypes
import os
import queue
import sys
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from oprun.jit.compiler import kernel
from oprun.jit.handoff import PATIENCE, add_atomically, board, help_out
from oprun.jit.values import Pointer

_current_core = ctypes.PyDLL(None).sched_getcpu if sys.platform == "linux" else None


@kernel
def _worker_threads(on: Pointer, watching: Pointer, expected: Pointer) -> None:
    """It signs off before it asks for the GIL again, which the next caller may be holding."""
    add_atomically(watching, 1)
    idle, seen = 0, expected[0]
    while idle < PATIENCE:
        idle += 1
        if help_out(on) or expected[0] != seen:
            idle, seen = 0, expected[0]
    add_atomically(watching, -1)


class _Crew:
    def __init__(self) -> None:
        self.disband()

    def disband(self) -> None:
        board.fill(0)
        self._workers: list[threading.Thread] = []
        self._watching = np.zeros(1, np.int64)
        self._expected = np.zeros(1, np.int64)
        """Counts jobs before they are posted, so that a worker that is counted on stays for it."""
        self._alarms: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._avoided: tuple[int, int] | None = None

    def rouse(self, wanted: int) -> None:
        """Have so many workers watch the board. One that is late or missing costs only time."""
        if len(self._workers) < wanted:
            self._hire(wanted)
        if _current_core is not None:
            self._avoid(_current_core())
        self._expected[0] += 1
        coming = self._watching.item() + self._alarms.qsize()
        for _ in range(coming, min(wanted, len(self._workers))):
            self._alarms.put(None)

    def _hire(self, wanted: int) -> None:
        watch = _worker_threads.compiled_for((board, self._watching, self._expected))
        with contextlib.suppress(RuntimeError):  # The system allows no more threads.
            while len(self._workers) < wanted:
                worker = threading.Thread(target=self._serve, args=[watch], daemon=True)
                worker.start()
                self._workers.append(worker)

    def _avoid(self, core: int) -> None:
        """Linux tends to wake a thread on its waker's core, where the two would only take turns."""
        if self._avoided != (core, len(self._workers)):
            self._avoided = (core, len(self._workers))
            with contextlib.suppress(OSError):  # There may be no other core to go to.
                others = os.sched_getaffinity(0) - {core}
                for worker in self._workers:
                    assert worker.native_id is not None
                    os.sched_setaffinity(worker.native_id, others)

    def _serve(self, watch: Callable[..., Any]) -> None:
        while True:
            self._alarms.get()
            watch(board, self._watching, self._expected)


_crew = _Crew()
rouse = _crew.rouse
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_crew.disband)
