"""Ops that read or write at indices. A negative index counts from the end."""

from collections.abc import Mapping

import numpy as np

from oprun.core.call import Call
from oprun.core.errors import InputError
from oprun.core.kernel import kernel
from oprun.core.known import moves
from oprun.core.tensors import (
    FLOATS,
    INDICES,
    MAX_RANK,
    OPEN,
    Array,
    DType,
    Meta,
    Shape,
    UnknownError,
    differ,
    shape_text,
    widen,
)
from oprun.core.tolerance import MOVED, Tolerance, rounding_error
from oprun.sampling import Draw, Sample
from oprun.sampling.values import EXTREME, MODERATE

from ..validation import require_dtype, require_index_dtype, require_shape, wrap_axis


def _require_within(index: Array, size: int) -> None:
    if (outside := index[(index < -size) | (index >= size)]).size:
        raise InputError(f"`index` must lie in [{-size}, {size}), but holds {outside[0]}")


def _listed(index: Meta) -> Shape:
    """The shape of a scalar or a list of indices. A column counts as a list."""
    require_index_dtype("index", index)
    if index.ndim > 2 or (index.ndim == 2 and differ(index.shape[1], 1)):
        raise InputError(f"`index` must be a vector or one column, not {shape_text(index.shape)}")
    return index.shape[:1]


def _indices(draw: Draw, shape: Shape, sizes: int | Shape) -> Array:
    lowest = np.negative(sizes) if draw.flag("negative index", 5) else 0
    return np.asarray(draw.rng.integers(lowest, sizes, shape, draw.pick("index dtype", INDICES)))


def _index_list(draw: Draw, size: int, *, scalar: bool = True) -> Array:
    count = 0 if draw.flag("no index", 20) else draw.length(size + 2)
    form = draw.pick("index", ("vector",) * 4 + ("column",) + ("scalar",) * scalar)
    return _indices(draw, {"vector": (count,), "column": (count, 1), "scalar": ()}[form], size)


def _sample_along(draw: Draw, dtype: DType, name: str, *, scalar: bool) -> Sample:
    rank = draw.rank()
    axis = 0 if draw.flag("rows") else draw.axis(rank)
    x = draw.values(draw.shape(rank, never_empty=(axis % rank,)), dtype, EXTREME)
    return Sample({"x": x, "index": _index_list(draw, x.shape[axis], scalar=scalar)}, {name: axis})


def _infer_gather(x: Meta, index: Meta, axis: int, name: str = "axis") -> Meta:
    if axis is OPEN:
        return x.reshape((OPEN,) * (x.ndim - 1 + len(_listed(index))))
    axis = wrap_axis(axis, x.ndim, name)
    return x.reshape((*x.shape[:axis], *_listed(index), *x.shape[axis + 1 :]))


@kernel(
    infer=_infer_gather,
    check_values=lambda x, index, axis: _require_within(index, x.shape[axis]),
    sizes=("axis",),
    follow=moves("x"),
    tolerance=MOVED,
    sample=lambda draw, dtype: _sample_along(draw, dtype, "axis", scalar=True),
)
def gather(x: Array, index: Array, axis: int) -> Array:
    return np.take(x, index.reshape(index.shape[:1]), axis)


def _infer_index_select(x: Meta, index: Meta, dim: int) -> Meta:
    if not index.ndim:
        raise InputError("`index` must be a vector or one column, not a scalar")
    return _infer_gather(x, index, dim, "dim")


@kernel(
    infer=_infer_index_select,
    check_values=lambda x, index, dim: _require_within(index, x.shape[dim]),
    follow=moves("x"),
    tolerance=MOVED,
    sample=lambda draw, dtype: _sample_along(draw, dtype, "dim", scalar=False),
)
def index_select(x: Array, index: Array, dim: int) -> Array:
    return np.take(x, index.ravel(), dim)


def _infer_gather_nd(x: Meta, index: Meta) -> Meta:
    require_index_dtype("index", index)
    if not index.ndim or index.shape[-1] > x.ndim:
        raise InputError(
            f"the last axis of `index` must hold at most {x.ndim} coordinates, "
            f"but it is {shape_text(index.shape)}"
        )
    if index.shape[-1] is OPEN:
        raise UnknownError("the number of coordinates is an open size")
    return x.reshape(index.shape[:-1] + x.shape[index.shape[-1] :])


def _check_coordinates(x: Array, index: Array) -> None:
    for axis in range(index.shape[-1]):
        _require_within(index[..., axis], x.shape[axis])


def _sample_gather_nd(draw: Draw, dtype: DType) -> Sample:
    rank = draw.rank()
    depth = 0 if draw.flag("no coordinates", 20) else draw.integer(1, rank)
    shape = draw.shape(rank, never_empty=range(depth))
    batch_rank = min(draw.pick("batch rank", (0, 1, 1, 2, 3)), MAX_RANK - rank + depth)
    room = draw.budget // max(int(np.prod(shape[depth:])), depth, 1)
    index = _indices(draw, (*draw.shape(batch_rank, max(room, 2)), depth), shape[:depth])
    return Sample({"x": draw.values(shape, dtype, EXTREME), "index": index}, {})


@kernel(
    infer=_infer_gather_nd,
    check_values=_check_coordinates,
    follow=moves("x"),
    tolerance=MOVED,
    sample=_sample_gather_nd,
)
def gather_nd(x: Array, index: Array) -> Array:
    picked = x[tuple(np.moveaxis(index, -1, 0))]
    # With no coordinates, each place gets all of x.
    return np.broadcast_to(picked, index.shape[:-1] + x.shape[index.shape[-1] :])


def _infer_scatter(x: Meta, index: Meta, updates: Meta) -> Meta:
    require_dtype("updates", updates, x.dtype)
    require_shape("updates", updates, _infer_gather(x, index, 0).shape)
    return x


def _scatter_tolerance(x: Array, index: Array, updates: Array, overwrite: bool) -> Tolerance:
    if overwrite or x.dtype not in FLOATS:
        return MOVED
    terms = np.bincount(index.ravel() % max(len(x), 1), minlength=len(x))
    roundings = np.maximum(terms - 1, 0).reshape(-1, *[1] * (x.ndim - 1))
    size = scatter(np.zeros(x.shape), index, np.abs(widen(updates)), overwrite)
    return Tolerance(rounding_error(x.dtype, roundings, size))


def _follow_scatter(call: Call) -> Mapping[str, Meta]:
    return moves("x", "updates")(call) if call["overwrite"] else call.outputs


def _sample_scatter(draw: Draw, dtype: DType) -> Sample:
    overwrite, shape = draw.flag("overwrite"), draw.shape(draw.rank(), never_empty=(0,))
    index = _index_list(draw, shape[0])
    updates = draw.values(index.shape[:1] + shape[1:], dtype, EXTREME if overwrite else MODERATE)
    inputs = {"x": draw.values(shape, dtype, EXTREME), "index": index, "updates": updates}
    return Sample(inputs, {"overwrite": overwrite})


@kernel(
    infer=_infer_scatter,
    dtypes=FLOATS + INDICES,
    check_values=lambda x, index: _require_within(index, len(x)),
    follow=_follow_scatter,
    tolerance=_scatter_tolerance,
    sample=_sample_scatter,
)
def scatter(x: Array, index: Array, updates: Array, overwrite: bool) -> Array:
    """A row becomes the last of its updates, or else their sum."""
    out, rows = x.copy(), index.ravel() % max(len(x), 1)
    updates = updates.reshape(rows.size, *x.shape[1:])
    if overwrite:
        written, last = np.unique(rows[::-1], return_index=True)
        out[written] = updates[::-1][last]
    else:
        out[rows] = 0
        np.add.at(out, rows, updates)
    return out
