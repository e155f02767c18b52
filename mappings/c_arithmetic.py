"""Sums in Paddle's order, and C's integer division."""

import numpy as np

from oprun.core.tensors import FLOATS, Array, DType
from oprun.releases.imitation import NoResultError
from oprun.releases.rows import Effect

LOWEST = float(np.finfo(np.float32).min)


def exact(dtype: DType) -> DType:
    """A dtype in which rounding plays no part, as far as `dtype` can tell."""
    if dtype not in FLOATS:
        return dtype
    return np.dtype(np.longdouble if dtype == np.float64 else np.float64)


def running_sum(terms: Array, dtype: DType) -> Array:
    """Along the last axis, with every partial sum rounded to `dtype`."""
    partial = np.cumulative_sum(terms.astype(dtype), axis=-1, dtype=dtype, include_initial=True)
    return partial[..., -1]


def scatter_sum(size: int, targets: Array, terms: Array, dtype: DType) -> Array:
    """Running sums in `dtype`, each of the terms that aim at it."""
    sums = np.zeros(size, dtype)
    np.add.at(sums, targets.ravel(), terms.ravel().astype(dtype))
    return sums


def require_inside(addresses: Array, size: int, row: str) -> None:
    if addresses.size and not 0 <= addresses.min() <= addresses.max() < size:
        raise NoResultError(row, Effect.STRAYS)


def quotient(dividend: Array, divisor: Array, row: str) -> Array:
    """As C divides. `row` is to blame if that ends the process."""
    if dividend.dtype.kind not in "iu":
        return np.asarray(dividend / divisor.astype(dividend.dtype))
    overflows = dividend.dtype.itemsize >= 4 and (dividend == np.iinfo(dividend.dtype).min)
    if np.any((divisor == 0) | (overflows & (divisor == -1))):
        raise NoResultError(row, Effect.CRASHES)
    wide = dividend.astype(np.int64)
    return np.asarray((wide - np.fmod(wide, divisor)) // divisor).astype(dividend.dtype)
