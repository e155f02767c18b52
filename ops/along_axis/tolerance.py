"""What is only moved or selected is exact; sums and products are bounded by their terms."""

import numpy as np

from oprun.core.tensors import Array, widen
from oprun.core.tolerance import MOVED, Tolerance, rounding_error, summed

from . import reference

DIVISION_ROUNDINGS = 1


def _hits(x: Array, index: Array, axis: int) -> Array:
    """How many positions of `index` aim at each element of `x`."""
    return np.bincount(reference.targets(x.shape, index, axis), minlength=x.size).reshape(x.shape)


def _size(x: Array) -> Array:
    return np.asarray(np.abs(widen(x)))


def take_grad(x: Array, index: Array, out_grad: Array, axis: int) -> dict[str, Tolerance]:
    magnitude = reference.take_along_axis_grad(x, index, _size(out_grad), axis)
    return {"x_grad": summed(x.dtype, _hits(x, index, axis), magnitude)}


def put(
    x: Array, index: Array, value: Array, axis: int, reduce: str, include_self: bool
) -> dict[str, Tolerance]:
    if reduce == "assign":
        return {"out": MOVED}
    hits = _hits(x, index, axis)
    if reduce in ("amax", "amin"):
        return {"out": Tolerance(moved=hits == 0)}
    terms = hits + include_self
    magnitude = reference.put_along_axis(_size(x), index, _size(value), axis, reduce, include_self)
    if reduce in ("add", "mean"):
        bound = summed(x.dtype, terms, magnitude, DIVISION_ROUNDINGS * (reduce == "mean"))
    else:
        # No order of multiplying saves a rounding.
        bound = Tolerance(rounding_error(x.dtype, np.maximum(terms - 1, 0), magnitude))
    return {"out": bound._replace(error=np.where(hits > 0, bound.error, 0.0), moved=hits == 0)}


def put_grad(
    x: Array,
    index: Array,
    value: Array | None,
    out: Array | None,
    out_grad: Array,
    axis: int,
    reduce: str,
    include_self: bool,
) -> dict[str, Tolerance]:
    hits = _hits(x, index, axis)
    if reduce in ("assign", "add"):
        return {"x_grad": Tolerance(moved=hits == 0), "value_grad": Tolerance()}
    wide_value, wide_out = (None if tensor is None else widen(tensor) for tensor in (value, out))
    grads = reference.put_along_axis_grad(
        widen(x), index, wide_value, wide_out, widen(out_grad), axis, reduce, include_self
    )
    x_grad, value_grad = grads["x_grad"], grads["value_grad"]
    by_target = np.minimum(hits, 1) * DIVISION_ROUNDINGS
    if reduce in ("mul", "multiply"):
        by_target = np.where(hits > 0, hits + 1, 0)
    by_source = np.zeros(value_grad.shape)
    by_source[reference.corner(index)] = reference.take_along_axis(by_target, index, axis)
    return {
        "x_grad": Tolerance(rounding_error(x.dtype, by_target, np.abs(x_grad)), moved=hits == 0),
        "value_grad": Tolerance(rounding_error(x.dtype, by_source, np.abs(value_grad))),
    }
