"""`cpu`: the tuned Numba kernels."""

from collections.abc import Mapping

import numba
import numpy as np

from oprun.devices.base import OwnDevice, Settings, Stopwatch, wall_clock
from oprun.jit import machine
from oprun.jit import settings as jit
from oprun.jit.copying import copies
from oprun.jit.outputs import allocate
from oprun.kernel import Call, Implementation
from oprun.tensors import Array


class Cpu(OwnDevice):
    name = "cpu"
    module = "cpu"

    def __init__(self, settings: Settings) -> None:
        threads = settings.threads or jit.available_cores()
        self._settings = jit.JitSettings(threads, settings.on_compile)

    def describe(self) -> str:
        processor = machine.identity()[1]
        threads = self._settings.threads
        plural = "s" * (threads > 1)
        return f"Numba {numba.__version__} kernels for {processor}, {threads} thread{plural}"

    def copy_stopwatch(self, nbytes: int) -> Stopwatch:
        jit.current.set(self._settings)
        candidates = [wall_clock(copy) for copy in copies(nbytes)]
        fastest = min(candidates, key=lambda stopwatch: min(stopwatch(1) for _ in range(5)))

        def measure(repeats: int) -> float:
            jit.current.set(self._settings)
            return fastest(repeats)

        return measure

    def compute(
        self, call: Call, implementation: Implementation, fill: int | None
    ) -> Mapping[str, Array]:
        outputs = {name: allocate(meta) for name, meta in call.outputs.items()}
        if fill is not None:
            for array in outputs.values():
                array.reshape(-1).view(np.uint8).fill(fill)
        jit.current.set(self._settings)
        call.invoke(implementation.function, **dict.fromkeys(call.kernel.outputs) | outputs)
        return outputs


def open_device(name: str, settings: Settings) -> Cpu:
    return Cpu(settings)
