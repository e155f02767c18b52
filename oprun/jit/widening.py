"""Lets the small calls of every dtype share one compiled kernel.

It suits a kernel that computes in float64 or int64 anyway. Converting a small tensor takes about a
microsecond, and compiling for its dtype about a second.
"""

from collections.abc import Sequence

import numpy as np

from oprun.jit.compiler import Kernel
from oprun.jit.threads import parallel
from oprun.tensors import ALL_DTYPES, FLOATS, Array, DType

SMALL_BYTES = 128 * 1024

WIDE: dict[DType, DType] = {
    dtype: np.dtype(np.float64 if dtype in FLOATS else np.int64) for dtype in ALL_DTYPES
}


def seen_as(dtype: DType, nbytes: int) -> DType:
    """The dtype in which `parallel_widened` hands a tensor to the kernel."""
    return dtype if nbytes >= SMALL_BYTES else WIDE[dtype]


def parallel_widened(
    kernel: Kernel,
    count: int,
    nbytes: int,
    inputs: Sequence[Array],
    outputs: Sequence[Array],
    *arguments: object,
) -> bool:
    """`parallel`, with the tensors as the first arguments; in `WIDE` dtypes if they are small."""
    if nbytes >= SMALL_BYTES:
        return parallel(kernel, count, nbytes, *inputs, *outputs, *arguments)
    return _on_wide_copies(kernel, count, nbytes, inputs, outputs, arguments)


@np.errstate(all="ignore")
def _on_wide_copies(
    kernel: Kernel,
    count: int,
    nbytes: int,
    inputs: Sequence[Array],
    outputs: Sequence[Array],
    arguments: Sequence[object],
) -> bool:
    wide = [tensor.astype(WIDE[tensor.dtype], copy=False) for tensor in (*inputs, *outputs)]
    found = parallel(kernel, count, nbytes, *wide, *arguments)
    for output, result in zip(outputs, wide[len(inputs) :], strict=True):
        output[...] = result
    return found
