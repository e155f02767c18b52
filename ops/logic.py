"""Comparisons, logical ops, and choosing by a condition."""

from collections.abc import Mapping
from functools import partial

import numpy as np

from oprun.core.attributes import NAMEABLE
from oprun.core.broadcast import aligned, broadcast_shape
from oprun.core.call import Call
from oprun.core.errors import InputError
from oprun.core.kernel import kernel
from oprun.core.known import moves, per_element, positions
from oprun.core.tensors import (
    BOOL,
    FLOAT32,
    FLOAT64,
    FLOATS,
    INDICES,
    INT64,
    OPEN,
    Array,
    DType,
    Meta,
    dtypes,
)
from oprun.core.tolerance import MOVED, SELECTED
from oprun.sampling import Draw, Sample

from .operands import COMPLEX, INTEGERS, common_dtype, infer_pair, operand, sample_pair
from .validation import require_dtype, require_shape

_NEARLY_EQUAL = (0.0, 0.0, 1e-16, 1e-9, 2e-8, 0.1, 0.1 + 7e-9, 1.0, 1.0, np.inf)
_TRUTHS = (*FLOATS, *dtypes("bool int8 int16"), *INDICES, *COMPLEX)


def _infer_truths(x: Meta, y: Meta, axis: int = -1) -> Meta:
    return infer_pair(x, y, axis).astype(BOOL)


def _sample_comparison(draw: Draw, dtype: DType) -> Sample:
    sample = sample_pair(draw, dtype, _NEARLY_EQUAL)
    x, y = sample.inputs["x"], sample.inputs["y"]
    if x.size and x.dtype == y.dtype and draw.flag("shared values"):
        sample.inputs["y"] = np.where(draw.rng.random(y.shape) < 0.7, np.resize(x, y.shape), y)
    return sample


_logic = partial(kernel, infer=_infer_truths, tolerance=SELECTED, follow=per_element())
_comparison = partial(_logic, dtypes=NAMEABLE, sample=_sample_comparison)
_connective = partial(
    _logic, dtypes=_TRUTHS, sample=partial(sample_pair, edges=(0, 0, 0.5, 2), has_axis=False)
)


@_comparison()
def equal(x: Array, y: Array, axis: int) -> Array:
    return np.asarray(np.equal(*aligned(x, y, axis)))


@_comparison()
def not_equal(x: Array, y: Array, axis: int) -> Array:
    return np.asarray(np.not_equal(*aligned(x, y, axis)))


@_comparison()
def less_than(x: Array, y: Array, axis: int) -> Array:
    return np.asarray(np.less(*aligned(x, y, axis)))


@_comparison()
def less_equal(x: Array, y: Array, axis: int) -> Array:
    return np.asarray(np.less_equal(*aligned(x, y, axis)))


@_comparison()
def greater_than(x: Array, y: Array, axis: int) -> Array:
    return np.asarray(np.greater(*aligned(x, y, axis)))


@_comparison()
def greater_equal(x: Array, y: Array, axis: int) -> Array:
    return np.asarray(np.greater_equal(*aligned(x, y, axis)))


@_connective()
def logical_and(x: Array, y: Array) -> Array:
    return np.asarray((x != 0) & (y != 0))


@_connective()
def logical_or(x: Array, y: Array) -> Array:
    return np.asarray((x != 0) | (y != 0))


@_connective()
def logical_xor(x: Array, y: Array) -> Array:
    return np.asarray((x != 0) != (y != 0))


def _truths(draw: Draw, dtype: DType, least_rank: int) -> Array:
    x = operand(draw, draw.shape(draw.rank(least_rank)), dtype)
    share = draw.pick("share of zeros", (0, 0.5, 0.5, 0.9, 1))
    return np.where(draw.rng.random(x.shape) < share, np.zeros_like(x), x)


@_connective(
    infer=lambda x: x.astype(BOOL),
    sample=lambda draw, dtype: Sample({"x": _truths(draw, dtype, 0)}, {}),
)
def logical_not(x: Array) -> Array:
    return np.asarray(x == 0)


_BITS = (BOOL, *INTEGERS)
_bitwise = partial(
    _logic,
    infer=lambda x, y: infer_pair(x, y),
    dtypes=_BITS,
    sample=partial(sample_pair, has_axis=False),
)


@_bitwise()
def bitwise_and(x: Array, y: Array) -> Array:
    return np.asarray(x & y)


@_bitwise()
def bitwise_or(x: Array, y: Array) -> Array:
    return np.asarray(x | y)


@_bitwise()
def bitwise_xor(x: Array, y: Array) -> Array:
    return np.asarray(x ^ y)


@_bitwise(infer=lambda x: x, sample=lambda draw, dtype: Sample({"x": _truths(draw, dtype, 0)}, {}))
def bitwise_not(x: Array) -> Array:
    return np.asarray(~x)


def _infer_where(condition: Meta, x: Meta, y: Meta) -> Meta:
    """Nothing is broadcast: Paddle's Python layer does that with other ops."""
    require_dtype("condition", condition, BOOL)
    shape = condition.shape
    for name, part in (("x", x), ("y", y)):
        require_shape(name, part, shape)
        shape = tuple(
            new if old is OPEN else old for old, new in zip(shape, part.shape, strict=True)
        )
    return Meta(shape, common_dtype(x, y))


def _follow_where(call: Call, x: Meta, y: Meta) -> Mapping[str, Meta]:
    return moves("x", "y")(call) if x.dtype == y.dtype else call.outputs


def _sample_where(draw: Draw, dtype: DType) -> Sample:
    condition = _truths(draw, BOOL, 0)
    other = FLOAT64 if dtype == FLOAT32 and draw.flag("mixed floats", 16) else dtype
    x, y = (operand(draw, condition.shape, each) for each in (dtype, other))
    return Sample({"condition": condition, "x": x, "y": y}, {})


@kernel(
    infer=_infer_where,
    dtypes=(*FLOATS, BOOL, *INDICES, *COMPLEX),
    dtype_of="x",
    follow=_follow_where,
    tolerance=MOVED,
    sample=_sample_where,
)
def where(condition: Array, x: Array, y: Array) -> Array:
    return np.where(condition, x, y)


def _infer_nonzero(condition: Meta) -> Meta:
    if not condition.ndim:
        raise InputError("`condition` has rank 0, and so no positions")
    return Meta((OPEN, condition.ndim), INT64)


@kernel(
    infer=_infer_nonzero,
    dtypes=_TRUTHS,
    open_size=lambda condition: int(np.count_nonzero(condition != 0)),
    follow=positions("out"),
    tolerance=SELECTED,
    sample=lambda draw, dtype: Sample({"condition": _truths(draw, dtype, 1)}, {}),
)
def nonzero(condition: Array) -> Array:
    return np.argwhere(condition != 0)


def _infer_masked_select(x: Meta, mask: Meta) -> Meta:
    require_dtype("mask", mask, BOOL)
    broadcast_shape(x.shape, mask.shape)
    return Meta((OPEN,), x.dtype)


def _sample_masked_select(draw: Draw, dtype: DType) -> Sample:
    x, y = sample_pair(draw, dtype, has_axis=False).inputs.values()
    return Sample({"x": x, "mask": np.asarray(draw.rng.random(y.shape) < 0.5)}, {})


@kernel(
    infer=_infer_masked_select,
    dtypes=NAMEABLE,
    open_size=lambda x, mask: int(np.count_nonzero(np.broadcast_arrays(x, mask)[1])),
    tolerance=MOVED,
    sample=_sample_masked_select,
)
def masked_select(x: Array, mask: Array) -> Array:
    x, mask = np.broadcast_arrays(x, mask)
    return x[mask]
