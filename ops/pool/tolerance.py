"""A maximum is exact. An average and the gradients are sums."""

import math
from typing import Any

import numpy as np

from oprun.core.tensors import Array, widen
from oprun.core.tolerance import SELECTED, Tolerance, summed

from . import reference

# A kernel may multiply by a rounded reciprocal, once for each axis.
DIVISION_ROUNDINGS = 3


def _spans(x: Array, data_format: str, attrs: dict[str, Any]) -> list[reference.Spans]:
    return reference.spans(reference.spatial_lengths(x, data_format), **attrs)


def pool(x: Array, pooling_type: str, data_format: str, **attrs: Any) -> dict[str, Tolerance]:
    if pooling_type == "max":
        return {"out": SELECTED}
    largest_window = math.prod(
        int((axis.stop - axis.start).max()) for axis in _spans(x, data_format, attrs)
    )
    magnitude = reference.pool(np.abs(widen(x)), "avg", data_format, **attrs)
    return {"out": summed(x.dtype, largest_window, magnitude, DIVISION_ROUNDINGS)}


def pool_grad(
    x: Array, out: Array, out_grad: Array, pooling_type: str, data_format: str, **attrs: Any
) -> dict[str, Tolerance]:
    def backward(upstream: Array) -> Array:
        return reference.pool_grad(x, out, upstream, pooling_type, data_format, **attrs)

    magnitude = backward(np.abs(widen(out_grad)))
    if pooling_type == "max":
        return {"x_grad": summed(x.dtype, backward(np.ones(out.shape)), magnitude)}
    deepest_overlap = math.prod(map(_deepest_overlap, _spans(x, data_format, attrs)))
    return {"x_grad": summed(x.dtype, deepest_overlap, magnitude, DIVISION_ROUNDINGS)}


def _deepest_overlap(axis: reference.Spans) -> int:
    opened, closed = (
        np.bincount(ends, minlength=axis.length + 1) for ends in (axis.start, axis.stop)
    )
    return int((opened - closed).cumsum().max())


def max_pool_with_index_grad(x: Array, mask: Array, out_grad: Array) -> dict[str, Tolerance]:
    terms = reference.max_pool_with_index_grad(x, mask, np.ones(mask.shape))
    magnitude = reference.max_pool_with_index_grad(x, mask, np.abs(widen(out_grad)))
    return {"x_grad": summed(x.dtype, terms, magnitude)}
