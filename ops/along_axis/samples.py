"""Generated calls and benchmark workloads for take_along_axis and put_along_axis."""

import math

import numpy as np

from oprun.sampling import Draw, Sample, Workload, normal
from oprun.tensors import FLOATS, INDICES, MAX_RANK, Array, DType, Shape

from ..validation import wrap_axis

REDUCTIONS = ("assign", "add", "mul", "multiply", "mean", "amax", "amin")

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
    rank = draw.integer(1, 3) if draw.chance(0.8) else draw.integer(4, MAX_RANK)
    shape, axis = draw.shape(rank), draw.axis(rank)
    index_shape = list(shape)
    if draw.chance(0.4):
        index_shape = [draw.integer(min(size, 1), size) for size in shape]
    length, index_shape[axis] = shape[axis], 1
    if length == 0 or draw.chance(0.03):
        index_shape[axis] = 0
    elif draw.chance(0.3):
        index_shape[axis] = length
    else:
        index_shape[axis] = draw.length(draw.budget // max(math.prod(index_shape), 1))
    # Few distinct targets make many writes to one place.
    high = max(min(length, 2) if draw.chance(0.2) else length, 1)
    low = -high if draw.chance(0.4) else 0
    index = draw.rng.integers(low, high, index_shape).astype(draw.choice(INDICES))
    return Sample({"x": draw.values(shape, dtype), "index": index}, {"axis": axis})


def put(draw: Draw, dtype: DType) -> Sample:
    inputs, attrs = take(draw, dtype)
    reduce = draw.choice(REDUCTIONS)
    shape = list(inputs["index"].shape)
    if draw.chance(0.3):
        shape[draw.axis(len(shape))] += draw.integer(1, 2)
    values = _factors if reduce.startswith("mul") and dtype in FLOATS else Draw.values
    inputs |= {
        "x": values(draw, inputs["x"].shape, dtype),
        "value": values(draw, tuple(shape), dtype),
    }
    return Sample(inputs, attrs | {"reduce": reduce, "include_self": draw.chance(0.6)})


def _factors(draw: Draw, shape: Shape, dtype: DType) -> Array:
    """Values so near 1 that no order of multiplying them overflows, and sometimes zeros."""
    spread = min(0.5, 4 / math.sqrt(math.prod(shape) + 1))
    values = np.exp(draw.rng.normal(0, spread, shape)) * draw.rng.choice([-1, 1], shape)
    if draw.chance(0.5):
        special = draw.choice([0.0, 0.0, 0.0, np.inf, np.nan])
        values = np.where(draw.rng.random(shape) < 0.15, special, values)
    return np.asarray(values).astype(dtype)
