"""Ops that turn ids into rows."""

import numpy as np

from oprun.core.attributes import NAMEABLE, Long
from oprun.core.errors import InputError
from oprun.core.kernel import kernel
from oprun.core.tensors import (
    FLOATS,
    INDICES,
    INT32,
    INT64,
    Array,
    DType,
    Meta,
    Shape,
    differ,
    dtypes,
    shape_text,
)
from oprun.core.tolerance import MOVED
from oprun.sampling import Draw, Sample
from oprun.sampling.values import EXTREME

from .validation import require_dtype, require_index_dtype, require_rank

NO_PADDING = -1


def _require_range(name: str, ids: Array, count: int) -> None:
    if (outside := ids[(ids < 0) | (ids >= count)]).size:
        raise InputError(f"`{name}` holds {outside[0]}, which is outside [0, {count})")


def _without_column(name: str, ids: Meta, least_rank: int) -> Meta:
    """The first versions of these ops keep each id in a row of its own."""
    if ids.ndim < least_rank or differ(ids.shape[-1], 1):
        raise InputError(
            f"`{name}` must have rank {least_rank} or more and end in a size of 1, "
            f"not be {shape_text(ids.shape)}"
        )
    return ids.reshape(ids.shape[:-1])


def _shape_of_ids(draw: Draw, least_rank: int, width: int) -> Shape:
    rank = draw.pick("rank", [n for n in (0, 1, 1, 2, 2, 2, 3, 4, 6) if n >= least_rank])
    return draw.shape(rank, max(draw.budget // max(width, 1), 1))


def _is_padding(ids: Array, padding_idx: int) -> Array:
    """A negative `padding_idx` does not count from the end."""
    return np.asarray((ids.astype(INT64) == padding_idx) & (padding_idx != NO_PADDING))


def _infer_embedding(x: Meta, weight: Meta) -> Meta:
    require_index_dtype("x", x)
    require_rank("weight", weight, 2)
    return weight.reshape((*x.shape, weight.shape[1]))


def _check_ids(x: Array, weight: Array, padding_idx: int) -> None:
    _require_range("x", x[~_is_padding(x, padding_idx)], len(weight))


def _sample_embedding(draw: Draw, dtype: DType) -> Sample:
    rows, width = draw.shape(2, never_empty=(0,))
    kind = draw.pick("padding", ("none", "none", "first", "any", "beyond", "negative"))
    places = {"first": 0, "any": draw.integer(0, rows - 1), "beyond": rows, "negative": -2}
    padding = places.get(kind, NO_PADDING)
    ids = np.asarray(draw.rng.integers(rows, size=_shape_of_ids(draw, 0, width)))
    if padding != NO_PADDING:
        ids[draw.rng.random(ids.shape) < 0.3] = padding
    inputs = {
        "x": ids.astype(draw.pick("ids", (INT64, INT64, INT32))),
        "weight": draw.values((rows, width), dtype, EXTREME),
    }
    return Sample(inputs, {"padding_idx": padding})


@kernel(
    infer=_infer_embedding,
    dtype_of="weight",
    dtypes=(*FLOATS, *dtypes("int8 complex64 complex128")),
    check_values=_check_ids,
    tolerance=MOVED,
    sample=_sample_embedding,
)
def embedding(x: Array, weight: Array, padding_idx: Long) -> Array:
    out = np.zeros((*x.shape, weight.shape[1]), weight.dtype)
    is_read = ~_is_padding(x, padding_idx)
    out[is_read] = weight[x[is_read]]
    return out


def _infer_table(weight: Meta, x: Meta) -> Meta:
    require_dtype("x", x, INT64)
    return _infer_embedding(_without_column("x", x, 1), weight)


def _sample_table(draw: Draw, dtype: DType) -> Sample:
    sample = _sample_embedding(draw, dtype)
    sample.inputs["x"] = sample.inputs["x"][..., None].astype(INT64)
    return sample


@kernel(
    infer=_infer_table,
    dtypes=(*FLOATS, *dtypes("int8 int16")),
    check_values=_check_ids,
    tolerance=MOVED,
    sample=_sample_table,
)
def lookup_table(weight: Array, x: Array, padding_idx: Long) -> Array:
    return embedding(x[..., 0], weight, padding_idx)


def _infer_one_hot(x: Meta, num_classes: int, dtype: DType | None) -> Meta:
    if num_classes < 1:
        raise InputError(f"`num_classes` must be at least 1, not {num_classes}")
    if dtype is None:
        raise InputError("`dtype` must name a dtype")
    return Meta((*x.shape, num_classes), dtype)


def _check_classes(x: Array, num_classes: int, allow_out_of_range: bool) -> None:
    if not allow_out_of_range:
        _require_range("x", x, num_classes)


def _sample_one_hot(draw: Draw, dtype: DType, least_rank: int = 0) -> Sample:
    count, allows = draw.length(min(draw.budget // 2, 1000)), draw.flag("allow_out_of_range", 3)
    margin = 2 if allows and draw.flag("out of range") else 0
    ids = draw.rng.integers(-margin, count + margin, _shape_of_ids(draw, least_rank, count))
    usual = dtypes("float32 float32 float32 float64 int32 int64")
    out = draw.pick("out", NAMEABLE if draw.flag("any dtype", 4) else usual)
    attrs = {"num_classes": count, "dtype": out, "allow_out_of_range": allows}
    return Sample({"x": np.asarray(ids, dtype)}, attrs)


@kernel(
    infer=_infer_one_hot,
    sizes=("num_classes",),
    dtypes=INDICES,
    check_values=_check_classes,
    tolerance=MOVED,
    sample=_sample_one_hot,
)
def one_hot(x: Array, num_classes: int, dtype: DType, allow_out_of_range: bool) -> Array:
    return np.asarray(x[..., None] == np.arange(num_classes))


def _sample_legacy_one_hot(draw: Draw, dtype: DType) -> Sample:
    sample = _sample_one_hot(draw, dtype, least_rank=1)
    return sample._replace(inputs={"x": sample.inputs["x"][..., None]})


@kernel(
    infer=lambda x, num_classes, dtype: _infer_one_hot(
        _without_column("x", x, 2), num_classes, dtype
    ),
    sizes=("num_classes",),
    dtypes=INDICES,
    check_values=_check_classes,
    tolerance=MOVED,
    sample=_sample_legacy_one_hot,
)
def legacy_one_hot(x: Array, num_classes: int, dtype: DType, allow_out_of_range: bool) -> Array:
    return np.asarray(x == np.arange(num_classes))
