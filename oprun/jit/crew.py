"""The worker threads. They start when first needed, and are shared by every calling thread."""

import contextlib
import ctypes
import functools
import os
import queue
import sys
import threading
from collections.abc import Callable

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
        # As memoryviews, which Python reads and writes far quicker than arrays.
        self._watching = np.zeros(1, np.int64).data
        self._expected = np.zeros(1, np.int64).data
        """Counts jobs before they are posted, so that a worker that is counted on stays for it."""
        self._alarms: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._avoided: int | None = None

    def rouse(self, wanted: int) -> None:
        """Have so many workers watch the board. One that is late or missing costs only time."""
        if len(self._workers) < wanted:
            self._hire(wanted)
        if _current_core is not None and (core := _current_core()) != self._avoided:
            self._avoid(core)
        self._expected[0] += 1
        coming = self._watching[0]
        if coming < wanted:
            for _ in range(coming + self._alarms.qsize(), min(wanted, len(self._workers))):
                self._alarms.put(None)

    def _hire(self, wanted: int) -> None:
        cells = (board, np.asarray(self._watching), np.asarray(self._expected))
        watch = functools.partial(_worker_threads.compiled_for(cells), *cells)
        with contextlib.suppress(RuntimeError):  # The system allows no more threads.
            while len(self._workers) < wanted:
                worker = threading.Thread(target=self._serve, args=[watch], daemon=True)
                worker.start()
                self._workers.append(worker)
                self._avoided = None

    def _avoid(self, core: int) -> None:
        """Linux tends to wake a thread on its waker's core, where the two would only take turns."""
        self._avoided = core
        with contextlib.suppress(OSError):  # There may be no other core to go to.
            others = os.sched_getaffinity(0) - {core}
            for worker in self._workers:
                assert worker.native_id is not None
                os.sched_setaffinity(worker.native_id, others)

    def _serve(self, watch: Callable[[], object]) -> None:
        while True:
            self._alarms.get()
            watch()


_crew = _Crew()
rouse = _crew.rouse
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_crew.disband)
