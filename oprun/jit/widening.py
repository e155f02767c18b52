"""Lets calls of different dtypes share one compiled kernel, unless they are large.

It suits a kernel that computes in a wider type anyway. Converting a tensor takes microseconds, and
compiling for its dtype about a second.
"""

import numpy as np

from oprun.core.kernel import Step
from oprun.core.tensors import ALL_DTYPES, FLOATS, Array, DType, dtypes
from oprun.jit.compiler import Jitted
from oprun.jit.threads import Launch

SMALL_BYTES = 256 * 1024
"""Below this, a call is seen as float64 or int64. From here on, `USUAL` dtypes stay."""
USUAL = dtypes("float16 float32 int16")
"""Those of real networks; float16 is moved as int16."""
LARGE_BYTES = 4 * 1024 * 1024
"""From here on every dtype has, and more of the call may be compiled in."""

WIDE: dict[DType, DType] = {
    dtype: np.dtype(np.float64 if dtype in FLOATS else np.int64) for dtype in ALL_DTYPES
}


def earns_kernel(dtype: DType, nbytes: int) -> bool:
    """Whether a call is worth compiling for."""
    return nbytes >= (SMALL_BYTES if dtype in USUAL else LARGE_BYTES)


def seen_as(dtype: DType, nbytes: int) -> DType:
    """The dtype in which a `widening_launch` of this size hands a tensor to its kernel."""
    return dtype if earns_kernel(dtype, nbytes) else WIDE[dtype]


def widening_launch(
    kernel: Jitted, count: int, nbytes: int, *arguments: object, inputs: int
) -> Step:
    """A `Launch` whose tensors are converted to what they are `seen_as`.

    After so many `inputs` come the outputs. For a tensor that the kernel will not touch, pass None.
    """
    launch = Launch(kernel, count, nbytes, *arguments)
    if nbytes >= LARGE_BYTES:
        return lambda *tensors: launch(*[tensors[0] if each is None else each for each in tensors])
    wider = {dtype: WIDE[dtype] for dtype in ALL_DTYPES if seen_as(dtype, nbytes) != dtype}

    @np.errstate(all="ignore")
    def widened(*tensors: Array | None) -> bool:
        wide, results = list(tensors), []
        for at, tensor in enumerate(tensors):
            if tensor is None:
                wide[at] = wide[0]
            elif (dtype := wider.get(tensor.dtype)) is None:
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

    return widened
