"""How far a float output may lie from the true value. docs/tolerances.md gives the reasons."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from oprun.core.errors import InputError
from oprun.core.tensors import FLOATS, HALVES, Array, DType, accumulator

if TYPE_CHECKING:
    from oprun.core.call import Call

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
"""The class of ops that only move values: exact, down to the sign of a zero."""
SELECTED = Tolerance()
"""The class of ops that choose among values: exact, but either zero will do."""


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


def elementwise(
    roundings: float = 1, floor: Callable[..., Any] | None = None
) -> Callable[..., Any]:
    """The class of ops that round each output so many times.

    Where terms cancel, `floor` gives their size from the arguments, with floats as float64.
    """

    def tolerance(call: "Call") -> dict[str, Tolerance]:
        least = call.invoke(floor, **call.widened()) if floor else 0.0
        return {
            name: Tolerance(rounding_error(dtype, roundings, np.fmax(np.abs(true), np.abs(least))))
            for name, dtype, true in _inexact(call, call.unrounded())
        }

    return tolerance


def sums(terms: Callable[..., Any], extra: float = 1) -> Callable[..., Any]:
    """The class of ops that add up `terms` products of their inputs, with `extra` roundings more.

    The reference itself gives the size of a sum, from the absolute values of its float arguments.
    A library's blocked sums err like a random walk, so the bound grows with the root of the count.
    """

    def absolute(x: Any) -> Any:
        if isinstance(x, list):
            return list(map(absolute, x))
        return np.abs(x) if x is not None and x.dtype.kind in "fc" else x

    def tolerance(call: "Call") -> dict[str, Tolerance]:
        count = np.maximum(call.invoke(terms), 1)
        walk = np.minimum(count - 1, 4 + 2 * np.sqrt(count))
        inputs = {name: absolute(x) for name, x in call.widened().items()}
        attrs = {name: abs(x) for name, x in call.settings.items() if isinstance(x, float)}
        return {
            name: Tolerance(
                rounding_error(dtype, np.maximum(walk, sum_roundings(dtype, count)) + extra, size)
            )
            for name, dtype, size in _inexact(call, call.unrounded(**inputs | attrs))
        }

    return tolerance


def _inexact(call: "Call", values: Mapping[str, Array]) -> Iterator[tuple[str, DType, Array]]:
    for name, meta in call.outputs.items():
        if meta.dtype in FLOATS or meta.dtype.kind == "c":
            yield name, meta.dtype, np.abs(values[name]).astype(np.float64)
