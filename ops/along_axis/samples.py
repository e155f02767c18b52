"""Generated calls and benchmark workloads for take_along_axis and put_along_axis."""

import math
from functools import partial

import numpy as np

from oprun.core.tensors import FLOATS, INDICES, Array, DType, Shape
from oprun.sampling import Draw, Sample, Workload, normal
from oprun.sampling.draw import STRETCHED_AXES
from oprun.sampling.values import EXTREME, MODERATE, SUMMABLE

from ..validation import wrap_axis

REDUCTIONS = ("assign", "add", "mul", "multiply", "mean", "amax", "amin")

# A plain kernel steps along the axis in Python, and is slowest at it for a product's gradient.
_MOST_TERMS = 70_001
_MOST_FACTORS = 1025
_MOST_POSITIONS = 150_000
"""An entry of the index costs far more than an element of `x`."""

TAKE_WORKLOADS = (Workload("take", (1024, 3072), {"axis": 1}),)
PUT_WORKLOADS = (Workload("put-add", (1024, 3072), {"axis": 1, "reduce": "add"}),)


def take_inputs(
    rng: np.random.Generator, shape: Shape, dtype: DType, axis: int
) -> dict[str, Array]:
    index = rng.integers(max(shape[wrap_axis(axis, len(shape))], 1), size=shape)
    return {"x": normal(rng, shape, dtype), "index": index}


def put_inputs(rng: np.random.Generator, shape: Shape, dtype: DType, axis: int) -> dict[str, Array]:
    return take_inputs(rng, shape, dtype, axis) | {"value": normal(rng, shape, dtype)}


def take(draw: Draw, dtype: DType) -> Sample:
    long = _is_long(draw)
    shape, index, axis = _targets(draw, long, _MOST_TERMS)
    inputs = {"x": draw.values(shape, dtype, EXTREME), "index": index}
    return Sample(inputs, {"axis": axis}, upstream=draw.summands if long else None)


def put(draw: Draw, dtype: DType) -> Sample:
    long = _is_long(draw)
    if long and draw.stretched:
        reduce = draw.in_turn("crowded reduce", ["assign", "add", "mean", "amax", "amin"])
    elif long:
        # Long calls are few, and every dtype must get its sum and its mean.
        reduce = draw.pick("long reduce", ["add", "mean", None]) or draw.choice(REDUCTIONS)
    else:
        reduce = draw.pick("reduce", [name for name in REDUCTIONS if name != "multiply"])
    multiplies = reduce.startswith("mul")
    if multiplies:
        reduce = draw.pick("spelling", ["mul", "multiply"])
    include_self = draw.flag("include_self")
    shape, index, axis = _targets(draw, long, _MOST_FACTORS if multiplies else _MOST_TERMS)
    value_shape = list(index.shape)
    if draw.flag("larger value", 4):
        value_shape[draw.integer(0, index.ndim - 1)] += 1
        value_shape[draw.integer(0, index.ndim - 1)] += draw.integer(0, 1)
    upstream = None
    if multiplies and dtype in FLOATS:
        x, value = (
            _factors(draw, s, dtype, index.shape[axis]) for s in (shape, tuple(value_shape))
        )
        upstream = partial(draw.values, among=MODERATE)
    else:
        sums = reduce in ("add", "mean")
        values = partial(draw.values, among=SUMMABLE if sums else EXTREME)
        x = values(shape, dtype)
        value = (draw.summands if long and sums else values)(tuple(value_shape), dtype)
        if reduce in ("amax", "amin") and x.size and draw.flag("shared values", 3):
            value = draw.rng.choice(x.ravel()[:3], value.shape)  # ties between the two inputs
    attrs = {"axis": axis, "reduce": reduce, "include_self": include_self}
    return Sample({"x": x, "index": index, "value": value}, attrs, upstream)


def _is_long(draw: Draw) -> bool:
    if draw.stretched:
        return draw.in_turn("crowded", [True] * 5 + [False] * len(STRETCHED_AXES))
    return draw.budget >= 2000 and not draw.beyond_int32 and draw.flag("long", 3)


def _targets(draw: Draw, long: bool, longest: int) -> tuple[Shape, Array, int]:
    """The shape of `x`, an index into it, and the axis. `long` aims thousands at one target."""
    dtype = draw.pick("index dtype", INDICES)
    if long:
        axis = draw.axis(2)
        room = min(draw.budget, _MOST_POSITIONS)
        lines = 1 if draw.stretched else draw.length(room // 2000)
        index = np.zeros((min(room // lines, longest), lines), dtype)
        index[: draw.integer(0, 9)] = 1
        return (2, lines)[:: 1 - axis % 2 * 2], np.moveaxis(index, 0, axis).copy(), axis
    if draw.stretched:
        rank, long_axis, axis = draw.in_turn("stretched", STRETCHED_AXES)
        shape = draw.stretched_shape(rank, long_axis)
        line = [size if at == long_axis else 1 for at, size in enumerate(shape)]
        return shape, draw.rng.integers(shape[axis], size=line, dtype=dtype), axis
    if draw.beyond_int32:
        shape = draw.shape(3)
        last = shape[0] - 1  # the elements that int32 cannot reach
        return shape, draw.rng.integers(last - 1, last, (2, *shape[1:]), dtype, endpoint=True), 0

    rank = draw.rank()
    axis = draw.axis(rank)
    shape = draw.shape(rank)
    length, index_shape = shape[axis], list(shape)
    if draw.flag("smaller index", 3):
        index_shape = [draw.integer(min(size, 1), size) for size in shape]
    index_shape[axis] = 1
    room = draw.budget // max(math.prod(index_shape), 1)
    extent = draw.pick("index length", ["same", "any", "all"] * 6 + ["none"])
    lengths = {"same": length, "any": draw.length(room), "all": min(room, 4 * length), "none": 0}
    index_shape[axis] = min(lengths[extent], longest) if length else 0

    while math.prod(index_shape) > max(draw.budget // 8, _MOST_POSITIONS):
        index_shape[int(np.argmax(index_shape))] //= 2

    spread = draw.pick("spread", ["any", "any", "any", "ends", "distinct", "sorted"])
    index = draw.rng.integers(max(length, 1), size=index_shape)
    if spread == "ends":
        index = index % 2 * (length - 1)
    elif spread == "distinct":
        index = draw.rng.random(index_shape).argsort(axis) % max(length, 1)
    elif spread == "sorted":
        index.sort(axis)
    if draw.flag("negative indices", 3):
        index -= length * (draw.rng.random(index_shape) < 0.5)
    return shape, index.astype(dtype), axis


def _factors(draw: Draw, shape: Shape, dtype: DType, terms: int) -> Array:
    """Values of which no `terms` overflow in any order, as most are 1 or -1 if there are many."""
    exponents = draw.rng.normal(0, 0.5, shape) * (draw.rng.random(shape) * terms < 32)
    values = np.exp(exponents) * draw.rng.choice([-1, 1], shape)
    specials = [0.0] if draw.smooth else draw.choice([[0.0], [0.0, 0.0, math.inf, math.nan]])
    # Rare enough to leave some products finite and other than zero.
    share = draw.pick("zero factors", [0, 0.2, 0.5, 0.5, 1]) / (terms + 1)
    count = math.ceil(share * values.size)
    values.flat[draw.rng.integers(max(values.size, 1), size=count)] = draw.rng.choice(
        specials, count
    )
    return np.asarray(values).astype(dtype)
