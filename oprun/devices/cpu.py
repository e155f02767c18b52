"""`cpu`: the tuned Numba kernels."""

from collections.abc import Callable, Hashable, Mapping
from typing import Any

import numba
import numpy as np

from oprun import catalog
from oprun.devices.base import OwnDevice, Settings, Stopwatch, wall_clock
from oprun.devices.cpu_routines import MOST_ROUTINES, Routine, is_repeatable, key_of
from oprun.errors import InputError
from oprun.jit import machine
from oprun.jit import settings as jit
from oprun.jit.copying import copies
from oprun.jit.outputs import allocate
from oprun.kernel import BadValuesError, Call, Implementation, parameters
from oprun.mapping import LegacyCall
from oprun.tensors import Array, Meta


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
        return f"Numba {numba.__version__} kernels for {processor}, {threads} thread{plural}"

    def run(self, legacy: LegacyCall, fill: int | None = None) -> dict[str, Array]:
        key = key_of(legacy)
        if routine := self._routines.get(key):
            try:
                if metas := routine.outputs(legacy.inputs):
                    arguments = routine.arguments(legacy.inputs)
                    outputs = self._call(routine.function, arguments, metas, fill)
                    return routine.rule.to_legacy(outputs)
            except (BadValuesError, InputError):
                pass  # The long way words the refusal.
        rule, call = catalog.translate(legacy, check_values=False)
        outputs = self.run_translated(rule, call, fill)
        if key and is_repeatable(legacy) and any(array.size for array in outputs.values()):
            if len(self._routines) >= MOST_ROUTINES:
                self._routines.clear()
            self._routines[key] = Routine(rule, call, self.implementation(call))
        return outputs

    def compute(
        self, call: Call, implementation: Implementation, fill: int | None
    ) -> Mapping[str, Array]:
        given = {**call.inputs, **call.attrs}
        function = implementation.function
        arguments = {name: given.get(name) for name in parameters(call.kernel, function)}
        return self._call(function, arguments, call.outputs, fill)

    def _call(
        self,
        function: Callable[..., None],
        arguments: dict[str, Any],
        metas: Mapping[str, Meta],
        fill: int | None,
    ) -> dict[str, Array]:
        outputs = {}
        for name, meta in metas.items():
            arguments[name] = outputs[name] = array = allocate(meta)
            if fill is not None:
                array.reshape(-1).view(np.uint8).fill(fill)
        jit.current.set(self._settings)
        function(**arguments)
        return outputs

    def copy_stopwatch(self, nbytes: int) -> Stopwatch:
        jit.current.set(self._settings)
        candidates = [wall_clock(copy) for copy in copies(nbytes)]
        fastest = min(candidates, key=lambda stopwatch: min(stopwatch(1) for _ in range(5)))

        def measure(repeats: int) -> float:
            jit.current.set(self._settings)
            return fastest(repeats)

        return measure


def open_device(name: str, settings: Settings) -> Cpu:
    return Cpu(settings)
