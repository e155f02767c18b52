"""Ops that fold some axes of a tensor into one value each, and the running sum."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from oprun.core.attributes import NAMEABLE, Ints
from oprun.core.call import Call
from oprun.core.errors import InputError
from oprun.core.kernel import kernel
from oprun.core.tensors import (
    BOOL,
    FLOAT32,
    FLOAT64,
    FLOATS,
    INDICES,
    INT32,
    INT64,
    Array,
    DType,
    Meta,
    dtypes,
    is_natural,
    widen,
)
from oprun.core.tolerance import SELECTED, Tolerance, elementwise, rounding_error, sums
from oprun.sampling import Draw, Sample
from oprun.sampling.values import EXTREME, MODERATE

from .validation import wrap_axis

_COMPLEX = dtypes("complex64 complex128")
_ORDERED = (*FLOATS, *INDICES)


def _axes(rank: int, axis: Ints, reduce_all: bool) -> tuple[int, ...]:
    """An empty list means every axis. A scalar may be reduced as if it were a vector."""
    listed = tuple(wrap_axis(each, max(rank, 1)) for each in axis)
    if len(set(listed)) < len(listed):
        raise InputError(f"`axis` must name no axis twice, but is {list(axis)}")
    return listed if listed and rank and not reduce_all else tuple(range(rank))


def _count(x: Array | Meta, axis: Ints, reduce_all: bool) -> int:
    return math.prod(x.shape[each] for each in _axes(x.ndim, axis, reduce_all))


def _infer(
    x: Meta, axis: Ints, keepdim: bool, reduce_all: bool, dtype: DType | None = None
) -> Meta:
    axes = _axes(x.ndim, axis, reduce_all)
    sizes = (1 if at in axes else n for at, n in enumerate(x.shape) if keepdim or at not in axes)
    return Meta(tuple(sizes), x.dtype if dtype is None else dtype)


def _infer_sum(x: Meta, axis: Ints, keepdim: bool, reduce_all: bool, dtype: DType | None) -> Meta:
    widened = INT64 if dtype is None and x.dtype in (BOOL, INT32) else dtype
    return _infer(x, axis, keepdim, reduce_all, widened)


def _infer_mean(x: Meta, axis: Ints, keepdim: bool, reduce_all: bool, dtype: DType | None) -> Meta:
    out = _infer(x, axis, keepdim, reduce_all, dtype)
    if out.dtype.kind in "iub" and _count(x, axis, reduce_all) == 0:
        raise InputError(f"the mean of no elements is NaN, which {out.dtype} cannot hold")
    return out


def _infer_extreme(
    x: Meta, axis: Ints, keepdim: bool, reduce_all: bool, dtype: DType | None
) -> Meta:
    if dtype is not None and dtype not in _ORDERED:
        raise InputError(f"`dtype` must be a float, int32 or int64, not {dtype}")
    return _infer(x, axis, keepdim, reduce_all, dtype)


def _infer_truth(x: Meta, axis: Ints, keepdim: bool, reduce_all: bool) -> Meta:
    return _infer(x, axis, keepdim, reduce_all, BOOL)


def _stays_natural(call: Call) -> Meta:
    return call.outputs["out"]._replace(natural=is_natural(call.x))


def _terms(x: Array, dtype: DType | None = None) -> Array:
    """The cast comes before the arithmetic."""
    x = x if dtype is None else (x if dtype.kind in "cb" else x.real).astype(dtype)
    return x.astype(np.complex128) if x.dtype.kind == "c" else widen(x)


def _summands(draw: Draw, shape: tuple[int, ...], dtype: DType) -> Array:
    if dtype.kind == "i" and not draw.flag("wide integers", 5):
        return draw.rng.integers(-100, 100, shape).astype(dtype)
    if dtype.kind == "c":
        return (draw.rng.normal(size=shape) + 1j * draw.rng.normal(size=shape)).astype(dtype)
    return draw.values(shape, dtype, (*MODERATE, "small", "large"))


def _factors(draw: Draw, shape: tuple[int, ...], dtype: DType) -> Array:
    """No order of multiplying them overflows a float."""
    if dtype.kind == "i":
        return draw.rng.choice([-3, -1, 1, 1, 1, 2, 5], shape).astype(dtype)
    spread = 1 / math.sqrt(max(math.prod(shape), 1))
    x = np.array(np.exp(draw.rng.normal(0, spread, shape)) * draw.rng.choice([-1, 1], shape))
    if dtype.kind == "c":
        return np.asarray(x * np.exp(1j * draw.rng.normal(size=shape))).astype(dtype)
    if x.size and not draw.smooth and draw.flag("special", 3):
        x.flat[draw.rng.integers(x.size, size=2)] = draw.rng.choice([0, np.inf, np.nan], 2)
    return x.astype(dtype)


def _candidates(draw: Draw, shape: tuple[int, ...], dtype: DType) -> Array:
    return draw.values(shape, dtype, EXTREME)


def _truths(draw: Draw, shape: tuple[int, ...], dtype: DType) -> Array:
    """Mostly alike, so that both answers occur."""
    rare = draw.rng.random(shape) < draw.choice([0.5, 1 / max(math.prod(shape), 1)])
    return np.where(rare ^ draw.flag("mostly true"), draw.values(shape, dtype), np.zeros((), dtype))


def _sample(values: Callable[..., Array], draw: Draw, dtype: DType) -> Sample:
    rank = draw.pick("rank", (0, 1, 1, 2, 2, 2, 3, 3, 3, 4, 4, 4, 5, 6, 7, 9))
    count = min(rank, draw.pick("axes", (1, 1, 1, 1, 2, 2, 3, 9, 0)))
    axis = [int(at) - rank * draw.chance(0.3) for at in draw.rng.permutation(rank)[:count]]
    attrs = {"axis": axis, "keepdim": draw.flag("keepdim"), "reduce_all": draw.flag("all", 4)}
    shape = draw.shape(rank)
    if values is not _truths and dtype in (FLOAT32, INT32) and draw.flag("cast", 6):
        spread = 1 / max(math.prod(shape), 1) if values is _factors else 50
        x = np.asarray(1 + draw.rng.uniform(-spread, spread, shape)).astype(dtype)
        return Sample({"x": x}, attrs | {"dtype": draw.choice([FLOAT32, FLOAT64, *INDICES])})
    return Sample({"x": np.asarray(values(draw, shape, dtype))}, attrs)


def _sample_mean(draw: Draw, dtype: DType) -> Sample:
    sample = _sample(_summands, draw, dtype)
    x = sample.inputs["x"]
    if not x.size and sample.attrs.get("dtype", dtype).kind in "iub":
        sample.inputs["x"] = np.ones([max(size, 1) for size in x.shape], dtype)
    return sample


@kernel(
    "sum",
    infer=_infer_sum,
    dtypes=NAMEABLE,
    follow=_stays_natural,
    tolerance=sums(_count),
    sample=partial(_sample, _summands),
)
def total(x: Array, axis: Ints, dtype: DType, keepdim: bool, reduce_all: bool) -> Any:
    return np.sum(_terms(x, dtype), _axes(x.ndim, axis, reduce_all), keepdims=keepdim)


@kernel(
    infer=_infer_mean,
    dtypes=(*_ORDERED, BOOL, *_COMPLEX),
    follow=_stays_natural,
    tolerance=sums(_count, extra=2),
    sample=_sample_mean,
)
def mean(x: Array, axis: Ints, keepdim: bool, reduce_all: bool, dtype: DType) -> Any:
    add = partial(np.sum, axis=_axes(x.ndim, axis, reduce_all), keepdims=keepdim)
    x, count = _terms(x, dtype), _count(x, axis, reduce_all)
    if x.dtype.kind not in "iu":
        return add(x) / count
    # Integers round toward zero. Dividing each one first keeps the sum from overflowing.
    wholes, rests = np.divmod(x.astype(INT64), count)
    floor = add(wholes) + add(rests) // count
    return floor + ((floor < 0) & (add(rests) % count > 0))


_EXTREME: dict[str, Any] = {
    "infer": _infer_extreme,
    "dtypes": _ORDERED,
    "follow": _stays_natural,
    "tolerance": SELECTED,
    "sample": partial(_sample, _candidates),
}


@kernel("max", **_EXTREME)
def largest(x: Array, axis: Ints, keepdim: bool, reduce_all: bool, dtype: DType) -> Any:
    x = _terms(x, dtype)
    lowest = -np.inf if x.dtype.kind == "f" else np.iinfo(x.dtype).min
    return np.max(x, _axes(x.ndim, axis, reduce_all), keepdims=keepdim, initial=lowest)


@kernel("min", **_EXTREME)
def smallest(x: Array, axis: Ints, keepdim: bool, reduce_all: bool, dtype: DType) -> Any:
    x = _terms(x, dtype)
    highest = np.inf if x.dtype.kind == "f" else np.iinfo(x.dtype).max
    return np.min(x, _axes(x.ndim, axis, reduce_all), keepdims=keepdim, initial=highest)


def _product_tolerance(call: Call) -> Any:
    each = 3 if call.dtype.kind == "c" else 1
    return elementwise(each * call.invoke(_count))(call)


@kernel(
    infer=_infer,
    dtypes=(*_ORDERED, *_COMPLEX),
    follow=_stays_natural,
    tolerance=_product_tolerance,
    sample=partial(_sample, _factors),
)
def prod(x: Array, axis: Ints, keepdim: bool, reduce_all: bool, dtype: DType) -> Any:
    return np.prod(_terms(x, dtype), _axes(x.ndim, axis, reduce_all), keepdims=keepdim)


_TRUTH: dict[str, Any] = {
    "infer": _infer_truth,
    "dtypes": (BOOL, *_ORDERED, *_COMPLEX),
    "tolerance": SELECTED,
    "sample": partial(_sample, _truths),
}


@kernel("all", **_TRUTH)
def every(x: Array, axis: Ints, keepdim: bool, reduce_all: bool) -> Any:
    return np.all(x != 0, _axes(x.ndim, axis, reduce_all), keepdims=keepdim)


@kernel("any", **_TRUTH)
def some(x: Array, axis: Ints, keepdim: bool, reduce_all: bool) -> Any:
    return np.any(x != 0, _axes(x.ndim, axis, reduce_all), keepdims=keepdim)


def _sample_mean_all(draw: Draw, dtype: DType) -> Sample:
    return Sample({"x": np.asarray(_summands(draw, draw.shape(draw.rank(least=0)), dtype))}, {})


@kernel(
    infer=lambda x: Meta((), x.dtype),
    dtypes=(*FLOATS, *_COMPLEX),
    tolerance=sums(lambda x: x.size, extra=2),
    sample=_sample_mean_all,
)
def mean_all(x: Array) -> Any:
    return np.sum(_terms(x)) / x.size


def _infer_cumsum(x: Meta, axis: int, flatten: bool) -> Meta:
    out = x.reshape((x.size,)) if flatten else x
    wrap_axis(axis, max(out.ndim, 1))
    return out


def _cumsum_tolerance(call: Call, x: Array) -> Tolerance:
    """A running sum rounds once for each term."""
    terms = call.unrounded(x=np.ones(x.shape))["out"]
    magnitude = call.unrounded(x=np.abs(_terms(x)))["out"]
    return Tolerance(rounding_error(x.dtype, np.maximum(terms - 1, 0), magnitude))


def _sample_cumsum(draw: Draw, dtype: DType) -> Sample:
    rank, flatten = draw.rank(least=0), draw.flag("flatten", 4)
    attrs = {name: draw.flag(name) for name in ("exclusive", "reverse")}
    axis = draw.axis(1 if flatten else max(rank, 1))
    x = np.asarray(_summands(draw, draw.shape(rank), dtype))
    return Sample({"x": x}, {"axis": axis, "flatten": flatten, **attrs})


@kernel(
    infer=_infer_cumsum,
    dtypes=tuple(dtype for dtype in NAMEABLE if dtype != BOOL),
    follow=_stays_natural,
    tolerance=_cumsum_tolerance,
    sample=_sample_cumsum,
)
def cumsum(x: Array, axis: int, flatten: bool, exclusive: bool, reverse: bool) -> Array:
    lines = _terms(x.ravel() if flatten or not x.ndim else x).swapaxes(axis, -1)
    step = -1 if reverse else 1
    from_zero = np.cumulative_sum(lines[..., ::step], axis=-1, include_initial=True)
    out = (from_zero[..., :-1] if exclusive else from_zero[..., 1:])[..., ::step]
    return out.swapaxes(axis, -1).reshape(x.size if flatten else x.shape)
