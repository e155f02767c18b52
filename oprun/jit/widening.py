"""Lets the small calls of every dtype share one compiled kernel.

It suits a kernel that computes in float64 or int64 anyway. Converting a small tensor takes about a
microsecond, and compiling for its dtype about a second.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from oprun.jit import threads
from oprun.jit.compiler import Kernel
from oprun.jit.threads import Scratch, parallel
from oprun.jit.work import all_of
from oprun.tensors import ALL_DTYPES, FLOATS, Array, DType

SMALL_BYTES = 256 * 1024

WIDE: dict[DType, DType] = {
    dtype: np.dtype(np.float64 if dtype in FLOATS else np.int64) for dtype in ALL_DTYPES
}


def seen_as(dtype: DType, nbytes: int) -> DType:
    """The dtype in which a `WideningLaunch` of this size hands a tensor to its kernel."""
    return dtype if nbytes >= SMALL_BYTES else WIDE[dtype]


class WideningLaunch:
    """A call of `parallel` that lacks only its tensors, and makes them `WIDE` if they are small.

    The kernel takes the inputs, the outputs and then `arguments`, of which only the first may be a
    `Scratch`. For a tensor that it will not touch, pass None.
    """

    def __init__(self, kernel: Kernel, count: int, nbytes: int, *arguments: Any) -> None:
        self._kernel = kernel
        self._count = count
        self._nbytes = nbytes
        self._arguments = arguments
        self._work = all_of(count)
        self._compiled: Callable[..., Any] | None = None

    def __call__(self, inputs: Sequence[Array | None], *outputs: Array | None) -> bool:
        if self._nbytes < SMALL_BYTES:
            return self._run_widened((*inputs, *outputs), len(inputs))
        return self._run([inputs[0] if t is None else t for t in (*inputs, *outputs)])

    def _run(self, tensors: Sequence[Array | None]) -> bool:
        return parallel(self._kernel, self._count, self._nbytes, *tensors, *self._arguments)

    @np.errstate(all="ignore")
    def _run_widened(self, tensors: Sequence[Any], first_output: int) -> bool:
        first = tensors[0].astype(WIDE[tensors[0].dtype], copy=False)
        wide = [first]
        for tensor in tensors[1:]:
            wide.append(first if tensor is None else tensor.astype(WIDE[tensor.dtype], copy=False))
        if self._nbytes >= threads.BYTES_PER_THREAD:
            found = self._run(wide)
        else:
            arguments = [self._work, *wide, *self._arguments]
            if type(scratch := self._arguments[0]) is Scratch:
                arguments[len(wide) + 1] = np.empty(*scratch)
            if self._compiled is None:
                self._compiled = self._kernel.compiled_for(arguments)
            found = bool(self._compiled(*arguments))
        for at in range(first_output, len(wide)):
            if tensors[at] is not None and tensors[at] is not wide[at]:
                tensors[at][...] = wide[at]
        return found
