"""What the ops that work entry by entry share: inference, tolerance and generated operands."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from oprun.core.broadcast import broadcast_shape
from oprun.core.call import Call
from oprun.core.known import per_element
from oprun.core.tensors import FLOAT32, FLOAT64, FLOATS, Array, DType, Meta, Shape, dtypes
from oprun.core.tolerance import elementwise
from oprun.sampling import Draw, Sample
from oprun.sampling.values import EXTREME

from .validation import require_dtype

COMPLEX = dtypes("complex64 complex128")
INTEGERS = dtypes("int8 int16 int32 int64 uint8")

keeps_sign = per_element(lambda: True)
"""The `follow` of an op that makes nothing negative out of sizes."""


def common_dtype(x: Meta, y: Meta) -> DType:
    """Only floats are promoted."""
    if x.dtype != y.dtype and x.dtype in FLOATS and y.dtype in FLOATS:
        return FLOAT64 if FLOAT64 in (x.dtype, y.dtype) else FLOAT32
    require_dtype("y", y, x.dtype)
    return x.dtype


def infer_pair(x: Meta, y: Meta, axis: int = -1) -> Meta:
    return Meta(broadcast_shape(x.shape, y.shape, axis), common_dtype(x, y))


def rounds(
    real: float, imaginary: float = 8, floor: Callable[..., Any] | None = None
) -> Callable[..., Any]:
    """So many roundings of a real result, or of a complex one, whose terms may be `floor`."""

    def tolerance(call: Call) -> Any:
        is_complex = call.dtype in COMPLEX
        return (elementwise(imaginary, floor) if is_complex else elementwise(real))(call)

    return tolerance


def converted(x: Any, dtype: DType) -> Array:
    """As x86 converts: a float that no integer holds gives the lowest, and narrow integers wrap."""
    x = np.asarray(x)
    if x.dtype in COMPLEX and dtype not in COMPLEX:
        x = x != 0 if dtype.kind == "b" else x.real
    if x.dtype in FLOATS and dtype in INTEGERS:
        word = np.iinfo(np.int64 if dtype.itemsize == 8 else np.int32)
        whole = np.trunc(x.astype(FLOAT64))
        x = np.where(np.abs(whole) < -float(word.min), whole, word.min).astype(word.dtype)
    if dtype in FLOATS and dtype.itemsize == 2:
        x = x.astype(FLOAT32)
    return np.asarray(x.astype(dtype))


def operand(
    draw: Draw,
    shape: Shape,
    dtype: DType,
    edges: Sequence[float] = (),
    among: Sequence[str] = EXTREME,
) -> Array:
    """Values of any kind, at times mixed with `edges`. Complex ones are moderate."""
    if dtype in COMPLEX:
        parts = draw.rng.standard_normal((2, *shape))
        return np.asarray(parts[0] + 1j * parts[1]).astype(dtype)
    values = draw.values(shape, dtype, among)
    if edges and not draw.smooth and draw.flag("edges", 3):
        with np.errstate(all="ignore"):
            picked = converted(draw.rng.choice(edges, shape), dtype)
        return np.where(draw.rng.random(shape) < 0.8, picked, values)
    return values


def pair_shapes(draw: Draw, *, has_axis: bool = True) -> tuple[Shape, Shape, int]:
    """Two shapes that broadcast, and the `axis` at which they do."""
    forms = ["same", "same", "trailing", "ones", "both", "one element", "crossed"]
    form = draw.pick("broadcast", forms + ["axis", "axis", "overhang"] * has_axis)
    x = y = draw.shape(draw.rank(least=0))
    axis = -1
    if not x or form == "same":
        return x, y, draw.choice([-1, -1, -1, 0, 1, -2]) if has_axis else -1
    start = draw.integer(0, len(x) - 1)
    if form == "one element":
        y = (1,) * draw.pick("rank of one element", [0, 1, 1, len(x)])
    elif form == "overhang":
        y, axis = (*x[start:], *[1] * min(start, draw.integer(1, 2))), start
        y = (y[0], *[1] * (len(y) - 1)) if draw.chance(0.3) else y
    elif form == "axis":
        y, axis = x[start : draw.integer(start + 1, len(x))], start
    elif form == "crossed":
        size = draw.length(math.isqrt(draw.budget))
        x, y = (size, 1), draw.choice([(size,), (1, size)])
    elif form == "trailing":
        y = x[start:]
    else:
        y = tuple(1 if draw.chance(0.5) else n for n in x[draw.choice([0, start]) :])
        x = tuple(1 if form == "both" and draw.chance(0.4) else n for n in x)
    may_swap = axis <= 0 or len(x) > len(y)
    return (y, x, axis) if may_swap and draw.flag("x is the smaller", 3) else (x, y, axis)


def sample_pair(draw: Draw, dtype: DType, edges: Sequence[float] = (), **form: bool) -> Sample:
    x, y, axis = pair_shapes(draw, **form)
    other = dtype
    if dtype in (FLOAT32, FLOAT64) and draw.flag("mixed floats", 16):
        other = FLOAT64 if dtype == FLOAT32 else FLOAT32
    inputs = {"x": operand(draw, x, dtype, edges), "y": operand(draw, y, other, edges)}
    return Sample(inputs, {"axis": axis} if form.get("has_axis", True) else {})
