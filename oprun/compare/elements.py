"""The verdict on each element of a flat run of values. docs/tolerances.md has the rules."""

from typing import NamedTuple

import ml_dtypes
import numpy as np

from oprun.core.tensors import FLOATS, HALVES, Array, DType, accumulator
from oprun.core.tolerance import Override, Tolerance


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
        return _judge_integers(got, wanted, tolerance)
    return _judge_floats(got, wanted, tolerance)


def _judge_integers(got: Array, wanted: Array, tolerance: Tolerance | Override) -> Verdicts:
    """Exact, unless a row says that a release computes them in floats. No user can loosen it."""
    wrong = got != wanted
    if wanted.dtype.kind == "b":
        return Verdicts(wrong, wrong.astype(np.uint64), np.zeros(()))
    # The true difference always fits in uint64, whose subtraction wraps to it.
    larger, smaller = np.maximum(got, wanted), np.minimum(got, wanted)
    error = larger.astype(np.uint64) - smaller.astype(np.uint64)
    if isinstance(tolerance, Tolerance) and np.any(tolerance.error):
        return Verdicts(error > tolerance.error, error, np.asarray(tolerance.error))
    return Verdicts(wrong, error, np.zeros(()))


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
            settled = np.asarray(tolerance.settled, wide)
            may_round_apart = (allowed > 0) & (a != settled) & (e != settled)
            allowed = np.where(may_round_apart, allowed + _last_place(e, wanted.dtype), allowed)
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
