"""`cpu`: the tuned Numba kernels."""

from collections.abc import Mapping

import numpy as np

from oprun.devices.base import OwnDevice, Settings
from oprun.kernel import Call, Implementation
from oprun.tensors import Array


class Cpu(OwnDevice):
    name = "cpu"
    module = "cpu"

    def describe(self) -> str:
        return "Numba kernels"

    def compute(
        self, call: Call, implementation: Implementation, fill: int | None
    ) -> Mapping[str, Array]:
        outputs = {name: np.empty(*meta) for name, meta in call.outputs.items()}
        if fill is not None:
            for array in outputs.values():
                array.reshape(-1).view(np.uint8).fill(fill)
        call.invoke(implementation.function, **dict.fromkeys(call.kernel.outputs) | outputs)
        return outputs


def open_device(name: str, settings: Settings) -> Cpu:
    return Cpu()
