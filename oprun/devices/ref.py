"""`ref`: the plain NumPy kernels that the others are judged by."""

import numpy as np

from oprun import catalog
from oprun.core.call import Call
from oprun.core.tensors import Array
from oprun.devices.base import Device, Settings, by_legacy_slot


class Reference(Device):
    name = "ref"
    fills = (None,)
    judges_bad_calls = True

    def describe(self) -> str:
        return f"NumPy {np.__version__} reference"

    def dtypes(self, op: str) -> list[str]:
        return [dtype.name for dtype in catalog.signature(op).kernel.dtypes]

    def run(self, call: Call, fill: int | None = None) -> dict[str, Array]:
        return by_legacy_slot(call, call.validated().compute())


def open_device(name: str, settings: Settings) -> Reference:
    return Reference()
