"""Faults that stay within one last place of a half type."""

import numpy as np

from oprun.core.tensors import BFLOAT16, widen

from .faults import plant
from .kernels import right


def toward_zero(values, dtype):
    nearest = values.astype(dtype)
    too_large = np.isfinite(nearest) & (np.abs(widen(nearest)) > np.abs(values))
    return (nearest.view(np.uint16) - too_large).view(dtype)


def truncating(kernel):
    return {dtype.name: (kernel, dtype) for dtype in (np.dtype("float16"), BFLOAT16)}


@plant(37, "pool2d", "Out", **truncating(right.pool2d))
@plant(37, "pool2d_grad", "X@GRAD", **truncating(right.pool2d_grad))
@plant(37, "put_along_axis", "Result", **truncating(right.put_along_axis))
@plant(37, "take_along_axis_grad", "Input@GRAD", **truncating(right.take_along_axis_grad))
def truncated_to_a_half_type(fault, **call):
    kernel, dtype = fault
    if call["x"].dtype != dtype:
        return kernel(**call)
    wide = {name: widen(x) for name, x in call.items() if isinstance(x, np.ndarray)}
    return toward_zero(kernel(**call | wide), dtype)
