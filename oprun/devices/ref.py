"""`ref`: the plain NumPy kernels that the others are judged by."""

from collections.abc import Mapping

import numpy as np

from oprun.devices.base import OwnDevice, Settings
from oprun.kernel import Call, Implementation
from oprun.tensors import Array, as_tensor


class Reference(OwnDevice):
    name = "ref"
    module = "reference"
    fills = (None,)

    def describe(self) -> str:
        return f"NumPy {np.__version__} reference"

    def compute(
        self, call: Call, implementation: Implementation, fill: int | None
    ) -> Mapping[str, Array]:
        with np.errstate(all="ignore"):
            returned = call.invoke(implementation.function)
        arrays = returned if isinstance(returned, tuple) else (returned,)
        return dict(zip(call.outputs, map(as_tensor, arrays), strict=True))


def open_device(name: str, settings: Settings) -> Reference:
    return Reference()
