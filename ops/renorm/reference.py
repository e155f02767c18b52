"""renorm as it is defined, on a matrix with one slice in each row."""

import math

import numpy as np

from oprun.core.tensors import Array, widen


def slices(x: Array, axis: int) -> Array:
    return np.ascontiguousarray(np.moveaxis(widen(x), axis, 0)).reshape(x.shape[axis], -1)


def from_slices(rows: Array, like: Array, axis: int) -> Array:
    return np.moveaxis(rows.reshape(np.moveaxis(like, axis, 0).shape), 0, axis)


def norms(rows: Array, p: float) -> Array:
    largest: Array = np.abs(rows).max(axis=1, keepdims=True)
    if p == math.inf:
        return largest
    # Scaling keeps the powers finite. A power of two also keeps the norm of (2, 3, 6) at 7.
    unit = np.ldexp(0.5, np.frexp(largest)[1]) if p in (1, 2) else largest
    n = unit * (np.abs(rows / unit) ** p).sum(axis=1, keepdims=True) ** (1 / p)
    return np.where(np.isfinite(largest) & (largest > 0), n, largest)


def norm_derivatives(rows: Array, n: Array, p: float) -> Array:
    if p == math.inf:
        at_largest = np.abs(rows) == n
        return np.asarray(np.sign(rows) * at_largest / at_largest.sum(axis=1, keepdims=True))
    return np.where(rows == 0, float(p == 1), np.sign(rows) * (np.abs(rows) / n) ** (p - 1))


def clipped_grad(rows: Array, g: Array, n: Array, p: float, max_norm: float) -> Array:
    """The gradient of a slice that is over the limit."""
    d = norm_derivatives(rows, n, p)
    return np.asarray(max_norm / n * (g - d * (rows / n * g).sum(axis=1, keepdims=True)))


def renorm(x: Array, p: float, axis: int, max_norm: float) -> Array:
    rows = slices(x, axis)
    n = norms(rows, p)
    out = np.where(n > max_norm, rows * (max_norm / n), rows)
    return from_slices(out, x, axis).astype(x.dtype)


def renorm_grad(x: Array, out_grad: Array, p: float, axis: int, max_norm: float) -> Array:
    rows, g = slices(x, axis), slices(out_grad, axis)
    n = norms(rows, p)
    copied = g if max_norm > 0 else 0.0
    x_grad = np.where(n > max_norm, clipped_grad(rows, g, n, p, max_norm), copied)
    x_grad = np.where(np.isfinite(rows).all(axis=1, keepdims=True), x_grad, np.nan)
    return from_slices(x_grad, x, axis).astype(x.dtype)
