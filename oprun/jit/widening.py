"""Lets the small calls of every dtype share one compiled kernel.

It suits a kernel that computes in float64 or int64 anyway. Converting a small tensor takes about a
microsecond, and compiling for its dtype about a second.
"""

import numpy as np

from oprun.core.kernel import Step
from oprun.core.tensors import ALL_DTYPES, FLOATS, Array, DType
from oprun.jit.compiler import Jitted
from oprun.jit.threads import Launch

SMALL_BYTES = 256 * 1024

WIDE: dict[DType, DType] = {
    dtype: np.dtype(np.float64 if dtype in FLOATS else np.int64) for dtype in ALL_DTYPES
}
_WIDER = {dtype: wide for dtype, wide in WIDE.items() if wide != dtype}


def seen_as(dtype: DType, nbytes: int) -> DType:
    """The dtype in which a `widening_launch` of this size hands a tensor to its kernel."""
    return dtype if nbytes >= SMALL_BYTES else WIDE[dtype]


def widening_launch(
    kernel: Jitted, count: int, nbytes: int, *arguments: object, inputs: int
) -> Step:
    """A `Launch` that makes its tensors `WIDE` if they are small.

    After so many `inputs` come the outputs. For a tensor that the kernel will not touch, pass None.
    """
    launch = Launch(kernel, count, nbytes, *arguments)

    def as_they_are(*tensors: Array | None) -> bool:
        return launch(*[tensors[0] if tensor is None else tensor for tensor in tensors])

    @np.errstate(all="ignore")
    def widened(*tensors: Array | None) -> bool:
        wide, results = list(tensors), []
        for at, tensor in enumerate(tensors):
            if tensor is None:
                wide[at] = wide[0]
            elif (dtype := _WIDER.get(tensor.dtype)) is None:
                continue
            elif at < inputs:
                wide[at] = tensor.astype(dtype)
            else:
                wide[at] = result = np.empty(tensor.shape, dtype)
                results.append((tensor, result))
        found = launch(*wide)
        for output, result in results:
            output[...] = result
        return found

    return as_they_are if nbytes >= SMALL_BYTES else widened
