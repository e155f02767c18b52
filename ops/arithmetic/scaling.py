"""scale, sum, cast and clip."""

import functools
from collections.abc import Mapping

import numpy as np

from oprun.core.attributes import NAMEABLE
from oprun.core.call import Call
from oprun.core.errors import InputError
from oprun.core.kernel import kernel
from oprun.core.known import per_element
from oprun.core.tensors import FLOATS, INDICES, OPEN, Array, DType, Meta, is_natural
from oprun.core.tolerance import MOVED, SELECTED, Tolerance, elementwise, summed
from oprun.sampling import Draw, Sample
from oprun.sampling.values import SUMMABLE

from ..operands import COMPLEX, INTEGERS, converted, keeps_sign, operand
from ..validation import require_dtype, require_shape


def _sample_scale(draw: Draw, dtype: DType) -> Sample:
    attrs = {
        "scale": draw.pick("scale", (1.0, 0.0, -1.0, 0.5, 0.1, 2.0, 2.5, -3.7, 300.0)),
        "bias": draw.pick("bias", (0.0, 0.0, 1.0, -1.0, 0.7, -2.5, 1e-6, 100.0)),
        "bias_after_scale": draw.flag("bias after scale"),
    }
    x = operand(draw, draw.shape(draw.rank(least=0)), dtype, among=SUMMABLE)
    return Sample({"x": x}, attrs)


def _scale_tolerance(call: Call, scale: float, bias: float, bias_after_scale: bool) -> object:
    return elementwise(3, lambda: bias if bias_after_scale else bias * scale)(call)


@kernel(
    dtypes=NAMEABLE,
    sizes=("scale", "bias"),
    follow=per_element(lambda scale, bias: scale >= 0 and bias >= 0),
    tolerance=_scale_tolerance,
    sample=_sample_scale,
)
def scale(x: Array, scale: float, bias: float, bias_after_scale: bool) -> Array:
    """On integers, `scale` and `bias` are made integers first."""
    factor, offset = converted(scale, x.dtype), converted(bias, x.dtype)
    return np.asarray(x * factor + offset if bias_after_scale else (x + offset) * factor)


def _infer_add_n(x: list[Meta]) -> Meta:
    """A scalar counts as having the shape [1] beside tensors that have it."""
    shape = max((part.shape for part in x), key=len)
    for part in x:
        require_dtype("x", part, x[0].dtype)
        part = part.reshape((1,)) if len(shape) == 1 and not part.shape else part
        require_shape("x", part, shape)
        shape = tuple(
            new if old is OPEN else old for old, new in zip(shape, part.shape, strict=True)
        )
    return Meta(shape, x[0].dtype)


def _sample_add_n(draw: Draw, dtype: DType) -> Sample:
    count = draw.pick("count", (1, 2, 2, 3, 4, 9))
    shapes = [draw.shape(draw.rank(least=0), max(draw.budget // count, 1))] * count
    if not shapes[0] and draw.flag("scalars beside [1]"):
        shapes[draw.integer(0, count - 1)] = (1,)
    return Sample({"x": [operand(draw, shape, dtype, among=SUMMABLE) for shape in shapes]}, {})


def _add_n_tolerance(call: Call) -> Tolerance:
    parts = call.widened()["x"]
    return summed(call.dtype, len(parts), functools.reduce(np.add, map(np.abs, parts)))


@kernel(
    infer=_infer_add_n,
    dtypes=(*FLOATS, *INDICES, *COMPLEX),
    follow=keeps_sign,
    tolerance=_add_n_tolerance,
    sample=_sample_add_n,
)
def add_n(x: list[Array]) -> Array:
    return np.asarray(functools.reduce(np.add, x))


def _infer_cast(x: Meta, out_dtype: DType | None) -> Meta:
    if out_dtype is None:
        raise InputError("`out_dtype` must name a dtype, not -1")
    return Meta(x.shape, out_dtype)


def _follow_cast(call: Call, x: Meta, out_dtype: DType) -> Mapping[str, Meta]:
    """A size fits in 32 bits."""
    is_kept = out_dtype.kind != "i" or out_dtype in INDICES
    natural = is_kept and (x.dtype.kind in "bu" or is_natural(x))
    return {"out": keeps_sign(call)["out"]._replace(natural=natural)}


def _sample_cast(draw: Draw, dtype: DType) -> Sample:
    edges = (-1.5, -0.5, 0.0, 0.5, 2.9, 127.5, 255.9, 300.7, 2049, 65519, 2.0**24 + 1, 2.0**31)
    out_dtype = draw.pick("out_dtype", NAMEABLE)
    x = operand(draw, draw.shape(draw.rank(least=0)), dtype, edges)
    return Sample({"x": x}, {"out_dtype": out_dtype})


@kernel(
    infer=_infer_cast, dtypes=NAMEABLE, follow=_follow_cast, tolerance=MOVED, sample=_sample_cast
)
def cast(x: Array, out_dtype: DType) -> Array:
    return converted(x, out_dtype)


def _bound(value: float, dtype: DType) -> Array:
    """One that no integer of `dtype` reaches is the nearest that does."""
    if dtype in INTEGERS:
        info = np.iinfo(dtype)
        return np.asarray(int(min(max(value, info.min), info.max)), dtype)
    with np.errstate(over="ignore"):
        return converted(value, dtype)


def _infer_clip(x: Meta, min: float, max: float) -> Meta:
    if OPEN in (min, max):
        return x
    if np.isnan([min, max]).any() or _bound(min, x.dtype) > _bound(max, x.dtype):
        raise InputError(f"`min` must be at most `max`, but they are {min:g} and {max:g}")
    return x


def _sample_clip(draw: Draw, dtype: DType) -> Sample:
    low = draw.pick("min", (0.0, 0.0, -0.5, -1.0, -2.7, 0.1, 1.0, -3.4e38, -np.inf))
    high = draw.pick("max", (1.0, 1.0, 2.5, 6.0, 255.0, 2.0**31 - 128, 3.4e38, np.inf))
    x = operand(draw, draw.shape(draw.rank(least=0)), dtype, (low, high, 0.1, -3, 7))
    return Sample({"x": x}, {"min": low, "max": high})


def _follow_clip(call: Call, x: Meta, min: float, max: float) -> Mapping[str, Meta]:
    natural = min >= 0 or (max >= 0 and is_natural(x))
    return {"out": keeps_sign(call)["out"]._replace(natural=natural)}


@kernel(
    infer=_infer_clip,
    dtypes=(*FLOATS, *INDICES),
    sizes=("min", "max"),
    follow=_follow_clip,
    tolerance=SELECTED,
    sample=_sample_clip,
)
def clip(x: Array, min: float, max: float) -> Array:
    return np.asarray(np.clip(x, _bound(min, x.dtype), _bound(max, x.dtype)))
