"""What the workers that run calls have in common: running one, and timing one."""

from __future__ import annotations

import collections
import contextlib
import importlib.util
import os
import random
import time
from abc import ABC, abstractmethod
from typing import Any, Callable

import numpy as np

L2_SWEEP_BYTES = 1 << 29
"""Writing this much empties any card's cache."""

_SWEEPS = 4
"""The card is still sweeping when the host has queued the work, so no launch gap is timed."""

_GLANCE_SECONDS = 0.01
_MOST_GLANCES = 30
"""Intel's OpenMP spins for 0.2 s. A thread that works on for longer will not stop at all."""

_SPACER_BYTES = 2 << 20
_spacers: collections.deque[object] = collections.deque(maxlen=64)
"""They take the place of freed buffers, or new ones would lie just where the old ones did."""
_chance = random.SystemRandom()  # A kernel file may have seeded the usual one.
_timed: dict[int, Callable[[], object]] = {}


class CardClock(ABC):
    """Times work on a GPU by one framework's events. oprun's own kernels are timed by it too."""

    name: str
    """Of the card."""
    _sweep: Callable[[], object] | None = None

    @abstractmethod
    def cache_sweep(self) -> Callable[[], object]:
        """A function that queues a write of `L2_SWEEP_BYTES`."""

    @abstractmethod
    def mark(self) -> Any:
        """Queue a timing event."""

    @abstractmethod
    def seconds_between(self, start: Any, end: Any) -> float:
        """Waits for `end`."""

    def time(self, work: Callable[[], object], repeats: int) -> float:
        self._sweep = self._sweep or self.cache_sweep()
        spans = []
        for _ in range(repeats):
            for _ in range(_SWEEPS):
                self._sweep()
            start = self.mark()
            work()
            spans.append((start, self.mark()))
        return sum(self.seconds_between(*span) for span in spans) / repeats


class Worker(ABC):
    card: CardClock | None = None

    @abstractmethod
    def library(self) -> tuple[str, str]:
        """The name and version of what computes."""

    @abstractmethod
    def prepare(self, **call: Any) -> Callable[[], Any]:
        """A function that makes the call, with all that can be done beforehand done."""

    def prepare_timed(self, **call: Any) -> Callable[[], Any]:
        return self.prepare(**call)

    def introduce(self) -> dict[str, Any]:
        name, version = self.library()
        return {
            "description": f"{name} {version}" + (f" on {self.card.name}" if self.card else ""),
            "version": version,
            "bfloat16": importlib.util.find_spec("ml_dtypes") is not None,
        }

    def start_timing(self, ticket: int, **call: Any) -> None:
        _spacers.extend(np.ones(_chance.randrange(_SPACER_BYTES), np.uint8) for _ in range(2))
        with np.errstate(all="ignore"):
            _timed[ticket] = self.prepare_timed(**call)
        self.time(ticket, 1)

    def stop_timing(self, tickets: list[int]) -> None:
        for ticket in tickets:
            _timed.pop(ticket, None)

    def come_to_rest(self) -> None:
        """Returns when this process has stopped using the processor.

        It ends on the first core, as its rivals do. Each would otherwise keep to a core of its own,
        and one core can be slower than another for minutes.
        """
        for _ in range(_MOST_GLANCES):
            before = time.process_time()
            time.sleep(_GLANCE_SECONDS)
            if time.process_time() - before < _GLANCE_SECONDS / 10:
                break
        allowed = os.sched_getaffinity(0)
        with contextlib.suppress(PermissionError):  # A sandbox may forbid it.
            os.sched_setaffinity(0, {min(allowed)})
            os.sched_setaffinity(0, allowed)

    def time(self, ticket: int, repeats: int) -> float:
        """The seconds for one call."""
        work = _timed[ticket]
        with np.errstate(all="ignore"):
            if self.card is not None:
                return self.card.time(work, repeats)
            start = time.perf_counter()
            for _ in range(repeats):
                work()
            return (time.perf_counter() - start) / repeats
