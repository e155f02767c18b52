"""How Paddle's CPU kernels convert between number types."""

import numpy as np

from oprun.core.tensors import BFLOAT16, FLOAT32, Array, DType


def to_integer(x: Array, dtype: DType) -> Array:
    """To int32 or int64 as x86 does it: what does not fit gives the lowest."""
    lowest = np.iinfo(dtype).min
    return np.where(np.abs(x) < -float(lowest), x, lowest).astype(dtype)


def truncated(x: Array, half: DType) -> Array:
    """To a half type, toward zero. Past the largest float16 there is only infinity."""
    single = np.array(x, FLOAT32)
    if half == BFLOAT16:
        return np.asarray((single.view(np.uint32) >> 16).astype(np.uint16)).view(half)
    nearest = single.astype(half)
    toward_zero = np.where(abs(nearest) > abs(single), np.nextafter(nearest, half.type(0)), nearest)
    return np.where(abs(single) > np.finfo(half).max, single * np.inf, toward_zero).astype(half)
