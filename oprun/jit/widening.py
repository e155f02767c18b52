"""Lets the small calls of every dtype share one compiled kernel.

It suits a kernel that computes in float64 or int64 anyway. Converting a small tensor takes about a
microsecond, and compiling for its dtype about a second.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from oprun.jit.compiler import Kernel
from oprun.jit.threads import Launch
from oprun.tensors import ALL_DTYPES, FLOATS, Array, DType

SMALL_BYTES = 256 * 1024

WIDE: dict[DType, DType] = {
    dtype: np.dtype(np.float64 if dtype in FLOATS else np.int64) for dtype in ALL_DTYPES
}


def seen_as(dtype: DType, nbytes: int) -> DType:
    """The dtype in which a `WideningLaunch` of this size hands a tensor to its kernel."""
    return dtype if nbytes >= SMALL_BYTES else WIDE[dtype]


class WideningLaunch:
    """A `Launch` that makes its tensors `WIDE` if they are small.

    The kernel takes the inputs, the outputs and then `arguments`. For a tensor that it will not
    touch, pass None.
    """

    def __init__(self, kernel: Kernel, count: int, nbytes: int, *arguments: Any) -> None:
        self._launch = Launch(kernel, count, nbytes, *arguments)
        self._widens = nbytes < SMALL_BYTES

    def __call__(self, inputs: Sequence[Array | None], *outputs: Array | None) -> bool:
        if self._widens:
            return self._run_widened(inputs, outputs)
        return self._launch(*[inputs[0] if t is None else t for t in (*inputs, *outputs)])

    @np.errstate(all="ignore")
    def _run_widened(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> bool:
        wide: list[Array] = []
        for tensor in inputs:
            wide.append(wide[0] if tensor is None else np.asarray(tensor, WIDE[tensor.dtype]))
        for tensor in outputs:
            wide.append(wide[0] if tensor is None else np.asarray(tensor, WIDE[tensor.dtype]))
        found = self._launch(*wide)
        for at, tensor in enumerate(outputs, len(inputs)):
            if tensor is not None and tensor is not wide[at]:
                tensor[...] = wide[at]
        return found
