"""How far a float output may lie from the true value. docs/tolerances.md gives the reasons."""

from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real
from typing import NamedTuple

import numpy as np

from oprun.errors import InputError
from oprun.tensors import HALVES, Array, DType, accumulator

MOST_FLOAT64_ROUNDINGS = 1 << 22


class Tolerance(NamedTuple):
    """Each field is one value for the whole output, or an array that broadcasts to it."""

    error: Array | float = 0.0
    """The absolute error that the arithmetic may make, before a half type's one rounding."""
    moved: Array | bool = False
    """Where values are only moved, so that a zero keeps its sign."""
    running_factor: Array | float = 1.0
    """How many times `error` a running sum may be off."""
    settled: Array | float = np.nan
    """In a half type, what the result rounds to in any order of summing, or NaN if that is not one
    value. The checks work it out; a spec leaves it alone."""


@dataclass(frozen=True)
class Override:
    """The user's own tolerance for floats, in place of the op's: atol + rtol * |expected|."""

    rtol: float = 0.0
    atol: float = 0.0

    @staticmethod
    def of(rtol: float | None, atol: float | None) -> "Override | None":
        """None if neither is given; otherwise the one left out is 0."""
        for name, value in (("rtol", rtol), ("atol", atol)):
            if value is not None and not (isinstance(value, Real) and 0 <= value < np.inf):
                raise InputError(f"{name} must be a finite number, 0 or more, not {value!r}")
        return None if rtol is None and atol is None else Override(rtol or 0.0, atol or 0.0)


MOVED = Tolerance(moved=True)
SELECTED = Tolerance()


def always(**by_output: Tolerance) -> Callable[[], dict[str, Tolerance]]:
    """A kernel's `tolerance` where the data plays no part."""
    return lambda: by_output


def sum_roundings(dtype: DType, terms: Array | float) -> Array:
    """The roundings that a sum is allowed: a tree's few, never a long running sum's many."""
    counts = np.maximum(terms, 1)
    if dtype == np.float64:
        # No wider type is there to sum in, and the error stays far below one float32 rounding.
        return np.asarray(np.minimum(counts - 1, MOST_FLOAT64_ROUNDINGS))
    return np.asarray(np.minimum(counts - 1, 4 + 2 * np.log2(counts)))


def rounding_error(dtype: DType, roundings: Array | float, magnitude: Array) -> Array:
    """The error of so many roundings of values no larger than `magnitude`."""
    info = np.finfo(accumulator(dtype))
    # A magnitude that overflowed must not allow any error at all.
    finite = np.nan_to_num(magnitude, nan=0.0, posinf=float(np.finfo(np.float64).max))
    each = np.where(finite > 0, float(info.eps) * finite + float(info.smallest_subnormal), 0.0)
    return np.asarray(roundings * each)


def summed(dtype: DType, terms: Array | float, magnitude: Array, extra: float = 0) -> Tolerance:
    """For a sum of `terms` values whose absolute values add up to `magnitude`.

    `extra` counts roundings besides the additions, such as a mean's division.
    """
    roundings = sum_roundings(dtype, terms) + extra
    running_factor = np.maximum(terms / (roundings + 1), 1) if dtype in HALVES else 1.0
    return Tolerance(rounding_error(dtype, roundings, magnitude), running_factor=running_factor)
