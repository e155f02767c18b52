"""`cpu`: the tuned Numba kernels."""

import contextlib
from collections.abc import Hashable, Iterable, Mapping

import numpy as np

from oprun.core.call import Call
from oprun.core.kernel import BadValuesError, Implementation
from oprun.core.tensors import Array, ceil_div
from oprun.devices.base import Settings, Stopwatch, TunedDevice, wall_clock
from oprun.devices.cpu_routines import MOST_ROUTINES, Routine, is_repeatable, key_of
from oprun.devices.cpu_scout import Scout
from oprun.jit import availability, machine
from oprun.jit import settings as jit
from oprun.jit.copying import copies

TRIAL_BYTES, TRIAL_ROUNDS = 64 * 1024**2, 3


class Cpu(TunedDevice):
    name = "cpu"
    module = "cpu"

    def __init__(self, settings: Settings) -> None:
        self._settings = jit.JitSettings(settings.thread_count, self._on_compile)
        self._report = settings.on_compile
        self._routines: dict[Hashable, Routine] = {}
        self._coming: Iterable[Call] | None = None
        self._scout: Scout | None = None

    def warm_up(self, calls: Iterable[Call]) -> None:
        self.close()
        self._coming = calls if self._settings.threads > 1 else None

    def _on_compile(self, name: str | None) -> None:
        if self._report:
            self._report(name)
        # Only once a kernel was missing, and by then the child inherits a compiler that is warm.
        if name is None and self._coming is not None:
            calls, self._coming = self._coming, None
            with contextlib.suppress(OSError):  # The system allows no more processes.
                self._scout = Scout(calls, Cpu(Settings(threads=1)).run)

    def close(self) -> None:
        if self._scout:
            self._scout.recall()
        self._scout = self._coming = None

    def describe(self) -> str:
        _, processor, _ = machine.identity()
        threads = self._settings.threads
        plural = "s" * (threads > 1)
        return f"{availability.COMPILER} kernels for {processor}, {threads} thread{plural}"

    def run(self, call: Call, fill: int | None = None) -> dict[str, Array]:
        if jit.current.get(None) is not self._settings:  # far quicker than setting it
            jit.current.set(self._settings)
        key = key_of(call)
        if (routine := self._routines.get(key)) and (outputs := routine.run(call.inputs, fill)):
            return outputs
        if key and is_repeatable(call) and call.has_work:
            if len(self._routines) >= MOST_ROUTINES:
                self._routines.clear()
            routine = Routine(call, self.implementation(call), call.signature.legacy_names)
            self._routines[key] = routine
            if outputs := routine.run(call.inputs, fill):
                return outputs
        return super().run(call, fill)  # which also words any refusal

    def compute(
        self, call: Call, implementation: Implementation, fill: int | None
    ) -> Mapping[str, Array]:
        jit.current.set(self._settings)
        names = {name: name for name in call.kernel.inputs}
        if outputs := Routine(call, implementation, names).run(call.tensors, fill):
            return outputs
        raise BadValuesError

    def copy_stopwatch(self, nbytes: int) -> Stopwatch:
        jit.current.set(self._settings)
        candidates = [wall_clock(copy) for copy in copies(nbytes)]
        # Several rounds, or the first would be judged while the threads are still waking.
        repeats = ceil_div(TRIAL_BYTES, max(nbytes, TRIAL_BYTES // 100))
        trials = [[min(c(repeats), c(repeats)) for c in candidates] for _ in range(TRIAL_ROUNDS)]
        fastest = candidates[int(np.min(trials, axis=0).argmin())]

        def measure(repeats: int) -> float:
            jit.current.set(self._settings)
            return fastest(repeats)

        return measure


def open_device(name: str, settings: Settings) -> Cpu:
    availability.require_compiler()
    return Cpu(settings)
