"""The verdict on each element of a flat run of values. docs/tolerances.md has the rules."""

from dataclasses import dataclass
from numbers import Real
from typing import NamedTuple

import ml_dtypes
import numpy as np

from oprun.errors import InputError
from oprun.tensors import FLOATS, HALVES, Array, DType, accumulator
from oprun.tolerance import Tolerance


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


class Verdicts(NamedTuple):
    wrong: Array
    error: Array
    allowed: Array
    """For each element, or of rank 0 for all."""


def is_inexact(dtype: DType) -> bool:
    return dtype.kind in "fc" or dtype in FLOATS


def judge(got: Array, wanted: Array, tolerance: Tolerance | Override) -> Verdicts:
    if got.dtype.kind == "c" or wanted.dtype.kind == "c":
        real = judge(got.real, wanted.real, tolerance)
        imaginary = judge(got.imag, wanted.imag, tolerance)
        return Verdicts(*map(np.maximum, real, imaginary))
    if got.dtype == wanted.dtype and not is_inexact(wanted.dtype):
        return _judge_integers(got, wanted)
    return _judge_floats(got, wanted, tolerance)


def _judge_integers(got: Array, wanted: Array) -> Verdicts:
    wrong = got != wanted
    if wanted.dtype.kind == "b":
        return Verdicts(wrong, wrong.astype(np.uint64), np.zeros(()))
    # The true difference always fits in uint64, whose subtraction wraps to it.
    larger, smaller = np.maximum(got, wanted), np.minimum(got, wanted)
    return Verdicts(wrong, larger.astype(np.uint64) - smaller.astype(np.uint64), np.zeros(()))


def _judge_floats(got: Array, wanted: Array, tolerance: Tolerance | Override) -> Verdicts:
    # Rounding never turns a difference into zero. Mixed dtypes need room for any int64.
    wide = accumulator(wanted.dtype) if got.dtype == wanted.dtype else np.longdouble
    a: Array = got.astype(wide, copy=False)
    e: Array = wanted.astype(wide, copy=False)
    error = np.abs(a - e)
    if isinstance(tolerance, Override):
        allowed = tolerance.atol + tolerance.rtol * np.abs(e)
    else:
        allowed = np.asarray(tolerance.error) if np.any(tolerance.error) else np.zeros((), wide)
        if wanted.dtype in HALVES and allowed.any():
            allowed = np.where(allowed > 0, allowed + _last_place(e, wanted.dtype), 0.0)
    if not np.isfinite(error.max()):
        special = ~np.isfinite(error)
        alike = (a == e) | (np.isnan(a) & np.isnan(e))
        error = np.where(special, np.where(alike, 0.0, np.inf), error)
        allowed = np.where(special, 0.0, allowed)
    wrong = ~(error <= allowed)
    if isinstance(tolerance, Tolerance) and np.any(tolerance.moved):
        wrong |= tolerance.moved & (e == 0) & (np.signbit(a) != np.signbit(e))
    return Verdicts(wrong, error, allowed)


def _last_place(values: Array, dtype: DType) -> Array:
    """The gap between neighbours of `dtype` at each value."""
    info = ml_dtypes.finfo(dtype)
    exponent = np.frexp(np.maximum(np.abs(values), float(info.smallest_normal)))[1]
    return np.asarray(np.ldexp(float(info.eps), exponent - 1))
