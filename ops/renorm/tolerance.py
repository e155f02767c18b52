"""A slice under the limit is copied exactly. One over it carries the error of its norm."""

import math

import numpy as np

from oprun.core.tensors import Array, DType
from oprun.core.tolerance import Tolerance, rounding_error, sum_roundings

from .reference import clipped_grad, from_slices, norm_derivatives, norms, slices


def _norm_roundings(dtype: DType, rows: Array, n: Array, p: float) -> Array:
    """The p-th root divides the error of the sum by p. A rounded 1/p adds log(n) more."""
    exact_exponent = p in (1, 2, math.inf)
    from_exponent = 0.0 if exact_exponent else np.abs(np.nan_to_num(np.log(n), posinf=0, neginf=0))
    return np.broadcast_to(
        (sum_roundings(dtype, rows.shape[1]) + 2) / p + 2 + from_exponent, n.shape
    )


def _near_limit(dtype: DType, n: Array, roundings: Array, max_norm: float) -> Array:
    return np.asarray(np.abs(n - max_norm) < rounding_error(dtype, roundings, n))


def _norm_is_exact(rows: Array, p: float) -> Array:
    """Whether no order of summing could round, even in float32, as for (3, 4)."""
    if p not in (1, 2):
        return np.asarray(p == math.inf)
    powers = np.abs(rows) ** p
    last_place = np.ldexp(1.0, np.frexp(powers.sum(axis=1, keepdims=True))[1] - 24)
    return np.asarray((powers % last_place == 0).all(axis=1, keepdims=True))


def renorm(x: Array, p: float, axis: int, max_norm: float) -> dict[str, Tolerance]:
    rows = slices(x, axis)
    n = norms(rows, p)
    roundings = _norm_roundings(x.dtype, rows, n, p)
    scaled = (n > max_norm) | _near_limit(x.dtype, n, roundings, max_norm)
    magnitude = np.where(scaled, np.abs(rows) * (max_norm / n), 0.0)
    error = rounding_error(x.dtype, roundings + 2, magnitude)
    moved = np.broadcast_to(~scaled, rows.shape)
    return {"out": Tolerance(from_slices(error, x, axis), from_slices(moved, x, axis))}


def renorm_grad(
    x: Array, out_grad: Array, p: float, axis: int, max_norm: float
) -> dict[str, Tolerance]:
    rows, g = slices(x, axis), slices(out_grad, axis)
    n = norms(rows, p)
    of_norm = _norm_roundings(x.dtype, rows, n, p)
    # n enters twice by itself, and once more to the power p - 1.
    powers_of_n = 2 + (0 if p == math.inf else abs(p - 1))
    roundings = powers_of_n * of_norm + sum_roundings(x.dtype, rows.shape[1]) + 4
    pull = np.abs(norm_derivatives(rows, n, p)) * np.abs(rows / n * g).sum(axis=1, keepdims=True)
    # The slice's typical pull is a floor: a high power of a small element may underflow.
    floor = np.finfo(x.dtype).eps * pull.mean(axis=1, keepdims=True)
    error = rounding_error(x.dtype, roundings, max_norm / n * (np.abs(g) + pull + floor))
    # The gradient jumps at the limit, and rounding may put a norm next to it on either side.
    on_limit = (n == max_norm) & _norm_is_exact(rows, p)
    undecided = _near_limit(x.dtype, n, of_norm, max_norm) & ~on_limit
    jump = np.nan_to_num(np.abs(clipped_grad(rows, g, n, p, max_norm) - g), posinf=0)
    error = np.where(undecided, error + jump, np.where(n > max_norm, error, 0.0))
    return {"x_grad": Tolerance(from_slices(error, x, axis))}
