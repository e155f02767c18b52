"""The elementwise_ ops."""

from collections.abc import Mapping
from functools import partial

import numpy as np

from oprun.core.attributes import NAMEABLE
from oprun.core.broadcast import aligned
from oprun.core.call import Call
from oprun.core.errors import InputError
from oprun.core.kernel import kernel
from oprun.core.known import per_element
from oprun.core.tensors import FLOATS, INDICES, Array, DType, Meta, dtypes, is_natural
from oprun.core.tolerance import SELECTED
from oprun.sampling import Draw, Sample

from ..operands import COMPLEX, INTEGERS, infer_pair, keeps_sign, rounds, sample_pair

_binary = partial(
    kernel, infer=infer_pair, tolerance=rounds(1), follow=keeps_sign, sample=sample_pair
)


def _require_divisor(call: Call, y: Array) -> None:
    if y.dtype.kind in "biu" and call.has_work and not y.all():
        raise InputError("`y` holds 0, by which no integer can be divided")


def _sample_division(draw: Draw, dtype: DType) -> Sample:
    lowest = float(np.iinfo(dtype).min) if dtype in INTEGERS else 0.0
    sample = sample_pair(draw, dtype, (-7, -2, -1, 0.5, 2, 3, 6, 7.5, lowest))
    if dtype.kind in "biu":
        y = sample.inputs["y"]
        sample.inputs["y"] = np.where(y == 0, np.ones_like(y), y)
    return sample


_division = partial(_binary, check_values=_require_divisor, sample=_sample_division)


@_binary(dtypes=NAMEABLE)
def add(x: Array, y: Array, axis: int) -> Array:
    return np.asarray(np.add(*aligned(x, y, axis)))


@_binary(dtypes=(*FLOATS, *dtypes("int16"), *INDICES, *COMPLEX), follow=per_element())
def subtract(x: Array, y: Array, axis: int) -> Array:
    return np.asarray(np.subtract(*aligned(x, y, axis)))


@_binary(dtypes=(*FLOATS, *dtypes("bool"), *INDICES, *COMPLEX))
def multiply(x: Array, y: Array, axis: int) -> Array:
    return np.asarray(np.multiply(*aligned(x, y, axis)))


@_division(dtypes=NAMEABLE)
def divide(x: Array, y: Array, axis: int) -> Array:
    """Integers round toward zero."""
    x, y = aligned(x, y, axis)
    return np.asarray((x - np.fmod(x, y)) // y if x.dtype.kind in "biu" else x / y)


@_division(dtypes=(*FLOATS, *INTEGERS), tolerance=rounds(2))
def floor_divide(x: Array, y: Array, axis: int) -> Array:
    return np.asarray(np.floor_divide(*aligned(x, y, axis)))


@_division(
    dtypes=(*FLOATS, *INDICES, *COMPLEX),
    tolerance=rounds(1, floor=lambda x, y, axis: np.maximum(*aligned(abs(x), abs(y), axis))),
)
def remainder(x: Array, y: Array, axis: int) -> Array:
    """It has the sign of `y`. A complex one is what the nearest whole quotient leaves."""
    x, y = aligned(x, y, axis)
    return np.asarray(x - np.rint(x / y) * y if x.dtype in COMPLEX else x % y)


def _follow_maximum(call: Call, x: Meta, y: Meta) -> Mapping[str, Meta]:
    return {"out": keeps_sign(call)["out"]._replace(natural=is_natural(x) or is_natural(y))}


@_binary(dtypes=(*FLOATS, *INDICES), tolerance=SELECTED, follow=_follow_maximum)
def maximum(x: Array, y: Array, axis: int) -> Array:
    return np.asarray(np.maximum(*aligned(x, y, axis)))


@_binary(dtypes=(*FLOATS, *INDICES), tolerance=SELECTED)
def minimum(x: Array, y: Array, axis: int) -> Array:
    return np.asarray(np.minimum(*aligned(x, y, axis)))


def _sample_power(draw: Draw, dtype: DType) -> Sample:
    sample = sample_pair(draw, dtype, (-2, -1, -0.5, 0, 0.5, 1, 2, 3, 7, 21))
    x, y = sample.inputs["x"], sample.inputs["y"]
    if dtype in FLOATS and (draw.smooth or draw.flag("positive base")):
        sample.inputs["x"] = np.asarray(np.abs(x))
    if dtype in INDICES and draw.flag("small powers"):
        sample.inputs.update(x=np.asarray(x % 19 - 9), y=np.asarray(y % 9))
    return sample


@_binary(dtypes=(*FLOATS, *INDICES, *COMPLEX), tolerance=rounds(2, 32), sample=_sample_power)
def elementwise_pow(x: Array, y: Array, axis: int) -> Array:
    """An integer's negative power rounds toward zero, and that of 0 is 0."""
    x, y = aligned(x, y, axis)
    if x.dtype in INDICES:
        return np.where(y < 0, np.where(np.abs(x) == 1, x ** (y % 2), 0), x ** np.maximum(y, 0))
    # Given one exponent of 0.5, NumPy takes the root, which is another function at -inf and -0.
    return np.asarray(x ** np.broadcast_arrays(x, y)[1].copy())
