"""Ops that rank the elements along an axis. NaN is the largest, and the first of equals leads."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from oprun.core.attributes import Long
from oprun.core.errors import InputError
from oprun.core.kernel import kernel
from oprun.core.known import positions
from oprun.core.tensors import FLOATS, INDICES, INT32, INT64, Array, DType, Meta, dtypes, widen
from oprun.core.tolerance import SELECTED
from oprun.sampling import Draw, Sample
from oprun.sampling.values import EXTREME

from .validation import wrap_axis

_ORDERED = (*FLOATS, *INDICES, *dtypes("int16 uint8"))


def _lines(draw: Draw, dtype: DType, *, last: bool = False) -> tuple[Array, int]:
    """A tensor and one of its axes, which is not empty."""
    rank = draw.pick("rank", (0, 1, 1, 2, 2, 2, 2, 3, 3, 3, 4, 4, 5, 6, 7, 9))
    axis = -1 if last else draw.axis(max(rank, 1))
    shape = draw.shape(rank, never_empty=[axis % max(rank, 1)])
    return draw.values(shape, dtype, EXTREME), axis


def _infer_winner(x: Meta, axis: int, keepdims: bool, flatten: bool, dtype: DType | None) -> Meta:
    axis = wrap_axis(axis, max(x.ndim, 1))
    axes = range(x.ndim) if flatten or not x.ndim else (axis,)
    if any(x.shape[at] == 0 for at in axes):
        raise InputError("`x` has no element to choose along `axis`")
    if dtype is not None and dtype not in INDICES:
        raise InputError(f"`dtype` must be int32 or int64, not {dtype}")
    sizes = (1 if at in axes else n for at, n in enumerate(x.shape) if keepdims or at not in axes)
    return Meta(tuple(sizes), INT64 if dtype is None else dtype)


def _sample_winner(draw: Draw, dtype: DType) -> Sample:
    x, axis = _lines(draw, dtype)
    attrs = {
        "axis": axis,
        "keepdims": draw.flag("keepdims"),
        "flatten": draw.flag("flatten", 4) and x.size > 0,
        "dtype": draw.pick("index dtype", (INT64, INT32, None)),
    }
    return Sample({"x": x}, attrs)


_WINNER: dict[str, Any] = {
    "infer": _infer_winner,
    "dtypes": _ORDERED,
    "follow": positions("out"),
    "tolerance": SELECTED,
    "sample": _sample_winner,
}


@kernel(**_WINNER)
def argmax(x: Array, axis: Long, keepdims: bool, flatten: bool, dtype: DType) -> Any:
    return np.argmax(widen(x), None if flatten or not x.ndim else axis, keepdims=keepdims)


@kernel(**_WINNER)
def argmin(x: Array, axis: Long, keepdims: bool, flatten: bool, dtype: DType) -> Any:
    return np.argmin(widen(x), None if flatten or not x.ndim else axis, keepdims=keepdims)


def _taken(x: Array, indices: Array, axis: int) -> dict[str, Array]:
    values = np.take_along_axis(np.atleast_1d(x), np.atleast_1d(indices), axis)
    shape = indices.shape if x.ndim else ()
    return {"out": values.reshape(shape), "indices": indices.reshape(shape)}


def _leaders(x: Array, axis: int, descending: bool, count: int | None = None) -> dict[str, Array]:
    lines = widen(np.atleast_1d(x)).swapaxes(axis, -1)
    if descending:
        order = lines.shape[-1] - 1 - np.argsort(lines[..., ::-1], kind="stable")[..., ::-1]
    else:
        order = np.argsort(lines, kind="stable")
    return _taken(x, order[..., :count].swapaxes(axis, -1), axis)


def _other_orders(
    x: Array, actual: Mapping[str, Array], axis: int, descending: bool, is_sorted: bool = True
) -> Iterator[dict[str, Array]]:
    """A device's own indices, if they pick the right values and no element twice."""
    indices, lines = np.atleast_1d(actual["indices"], x)
    if np.any((indices < 0) | (indices >= lines.shape[axis])):
        return
    theirs = _taken(x, indices, axis)
    picked = theirs["out"] if is_sorted else _leaders(theirs["out"], axis, descending)["out"]
    right = _leaders(x, axis, descending, indices.shape[axis])["out"]
    are_distinct = np.all(np.diff(np.sort(indices, axis), axis=axis))
    if are_distinct and np.array_equal(widen(picked), widen(right), equal_nan=True):
        yield theirs


def _infer_argsort(x: Meta, axis: int) -> dict[str, Meta]:
    wrap_axis(axis, max(x.ndim, 1))
    return {"out": x, "indices": x.astype(INT64)}


def _unstable_orders(
    x: Array, actual: Mapping[str, Array], axis: int, descending: bool, stable: bool
) -> Iterator[dict[str, Array]]:
    return iter(()) if stable else _other_orders(x, actual, axis, descending)


def _sample_argsort(draw: Draw, dtype: DType) -> Sample:
    x, axis = _lines(draw, dtype)
    flags = {"descending": draw.flag("descending"), "stable": draw.flag("stable", 3)}
    return Sample({"x": x}, {"axis": axis, **flags})


_RANKING: dict[str, Any] = {
    "outputs": ("out", "indices"),
    "dtypes": _ORDERED,
    "follow": positions("indices"),
    "tolerance": SELECTED,
}


@kernel(infer=_infer_argsort, ties=_unstable_orders, sample=_sample_argsort, **_RANKING)
def argsort(x: Array, axis: int, descending: bool, stable: bool) -> dict[str, Array]:
    return _leaders(x, axis, descending)


def _infer_topk(x: Meta, k: int, axis: int = -1) -> dict[str, Meta]:
    sizes = list(x.shape or (1,))
    axis = wrap_axis(axis, len(sizes))
    if k < (0 if x.ndim else 1) or k > sizes[axis]:
        raise InputError(f"`k` is {k}, but the axis of `x` has length {sizes[axis]}")
    sizes[axis] = k
    out = x.reshape(tuple(sizes[: x.ndim]))
    return {"out": out, "indices": out.astype(INT64)}


def _other_tops(
    x: Array, actual: Mapping[str, Array], axis: int = -1, largest: bool = True, sorted: bool = True
) -> Iterator[dict[str, Array]]:
    return _other_orders(x, actual, axis, largest, sorted)


def _some_k(draw: Draw, x: Array, axis: int) -> int:
    if not x.ndim:
        return 1
    length: int = x.shape[axis]
    return draw.choice([0, 1, length, *[draw.length(length)] * 12])


def _sample_topk(draw: Draw, dtype: DType) -> Sample:
    x, axis = _lines(draw, dtype)
    flags = {"largest": draw.flag("largest"), "sorted": not draw.flag("unsorted", 4)}
    return Sample({"x": x}, {"k": _some_k(draw, x, axis), "axis": axis, **flags})


def _sample_topk_v1(draw: Draw, dtype: DType) -> Sample:
    x, axis = _lines(draw, dtype, last=True)
    return Sample({"x": x}, {"k": _some_k(draw, x, axis)})


_TOP = {"infer": _infer_topk, "sizes": ("k",), "ties": _other_tops, **_RANKING}


@kernel(sample=_sample_topk, **_TOP)
def topk(x: Array, k: int, axis: int, largest: bool, sorted: bool) -> dict[str, Array]:
    return _leaders(x, axis, largest, k)


@kernel(sample=_sample_topk_v1, **_TOP)
def topk_v1(x: Array, k: int) -> dict[str, Array]:
    return _leaders(x, -1, descending=True, count=k)
