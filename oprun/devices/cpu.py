"""`cpu`: the tuned Numba kernels."""

from collections.abc import Hashable, Mapping

from oprun import catalog
from oprun.devices.base import OwnDevice, Settings, Stopwatch, wall_clock
from oprun.devices.cpu_routines import MOST_ROUTINES, Routine, is_repeatable, key_of
from oprun.jit import availability, machine
from oprun.jit import settings as jit
from oprun.jit.copying import copies
from oprun.kernel import BadValuesError, Call, Implementation
from oprun.mapping import LegacyCall
from oprun.tensors import Array


class Cpu(OwnDevice):
    name = "cpu"
    module = "cpu"

    def __init__(self, settings: Settings) -> None:
        self._settings = jit.JitSettings(settings.thread_count, settings.on_compile)
        self._routines: dict[Hashable, Routine] = {}

    def describe(self) -> str:
        _, processor, _ = machine.identity()
        threads = self._settings.threads
        plural = "s" * (threads > 1)
        return f"{availability.COMPILER} kernels for {processor}, {threads} thread{plural}"

    def run(self, legacy: LegacyCall, fill: int | None = None) -> dict[str, Array]:
        jit.current.set(self._settings)
        key = key_of(legacy)
        if (routine := self._routines.get(key)) and (outputs := routine.run(legacy.inputs, fill)):
            return outputs
        rule, call = catalog.translate(legacy, check_values=False)
        if key and is_repeatable(legacy) and call.has_work:
            if len(self._routines) >= MOST_ROUTINES:
                self._routines.clear()
            routine = Routine(call, self.implementation(call), rule.legacy_names)
            self._routines[key] = routine
            if outputs := routine.run(legacy.inputs, fill):
                return outputs
        return self.run_translated(rule, call, fill)  # which also words any refusal

    def compute(
        self, call: Call, implementation: Implementation, fill: int | None
    ) -> Mapping[str, Array]:
        jit.current.set(self._settings)
        names = {name: name for name in call.inputs}
        if outputs := Routine(call, implementation, names).run(call.inputs, fill):
            return outputs
        raise BadValuesError

    def copy_stopwatch(self, nbytes: int) -> Stopwatch:
        jit.current.set(self._settings)
        candidates = [wall_clock(copy) for copy in copies(nbytes)]
        fastest = min(candidates, key=lambda stopwatch: min(stopwatch(1) for _ in range(5)))

        def measure(repeats: int) -> float:
            jit.current.set(self._settings)
            return fastest(repeats)

        return measure


def open_device(name: str, settings: Settings) -> Cpu:
    availability.require_compiler()
    return Cpu(settings)
