"""The division that the references share."""

import numpy as np

from oprun.core.tensors import Array


def divide(numerator: Array, count: Array | int) -> Array:
    """`numerator / count` for a positive count; integers round toward zero."""
    if numerator.dtype.kind == "f":
        return np.asarray(numerator / count)
    wide = numerator.astype(np.int64)
    return np.asarray((wide - np.fmod(wide, count)) // count)
