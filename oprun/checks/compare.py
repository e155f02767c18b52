"""Element-by-element comparison of two tensors. docs/tolerances.md has the rules."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from oprun.checks.heat_map import Locator
from oprun.results import Element, Extreme, OutputDiff
from oprun.tensors import FLOATS, HALVES, Array, DType, as_tensor, shape_text
from oprun.tolerance import SELECTED, Tolerance

WORST_KEPT = 5
CHUNK = 1 << 16
"""Elements judged at a time, so that temporaries stay in cache and files can stay on disk."""


@dataclass(frozen=True)
class Override:
    """The user's own tolerance for floats, in place of the op's: atol + rtol * |expected|."""

    rtol: float = 0.0
    atol: float = 0.0


class _Verdicts(NamedTuple):
    wrong: Array
    error: Array
    allowed: Array


def compare(
    name: str,
    actual: Array | None,
    expected: Array,
    tolerance: Tolerance | Override = SELECTED,
    *,
    any_dtype: bool = False,
) -> OutputDiff:
    """Judge every element of `actual`. Neither byte order nor memory order matters."""
    dtype = _native(expected.dtype)
    diff = OutputDiff(name, expected.shape, dtype.name)
    if actual is None:
        diff.problem = "was not returned"
    elif actual.shape != expected.shape:
        diff.problem = f"has shape {shape_text(actual.shape)}, not {shape_text(expected.shape)}"
    elif _native(actual.dtype) != dtype and not any_dtype:
        diff.problem = f"has dtype {_native(actual.dtype)}, not {dtype}"
    else:
        if not _is_inexact(dtype) and not _is_inexact(_native(actual.dtype)):
            tolerance = SELECTED
        _compare_values(diff, actual, expected, tolerance)
    return diff


def wrong_elements(actual: Array, expected: Array, tolerance: Tolerance | Override) -> Array:
    """Which elements `compare` would count as differing, for tensors of one shape and dtype."""
    wrong = np.zeros(expected.size, dtype=bool)
    with np.errstate(all="ignore"):
        for start, got, wanted, allowed in _chunks(actual, expected, tolerance):
            wrong[start : start + got.size] = _judge(got, wanted, allowed).wrong
    return wrong.reshape(expected.shape)


def _native(dtype: DType) -> DType:
    return dtype if dtype.isnative else dtype.newbyteorder("=")


def _is_inexact(dtype: DType) -> bool:
    return dtype in FLOATS or dtype.kind in "fc"


def _compare_values(
    diff: OutputDiff, actual: Array, expected: Array, tolerance: Tolerance | Override
) -> None:
    has_slack = (
        tolerance != Override() if isinstance(tolerance, Override) else np.any(tolerance.error)
    )
    zeros_pass, all_zero = bool(has_slack), True
    diff.compared, diff.tolerance = expected.size, _describe(tolerance)
    locator = Locator(expected.shape)
    with np.errstate(all="ignore"):
        for start, got, wanted, allowed in _chunks(actual, expected, tolerance):
            diff.finite += int(np.count_nonzero(np.isfinite(wanted)))
            if zeros_pass:
                zeros_pass = not _judge(np.zeros_like(got), wanted, allowed).wrong.any()
                all_zero = all_zero and not wanted.any()
            if got.dtype != wanted.dtype or got.tobytes() != wanted.tobytes():
                verdicts = _judge(got, wanted, allowed)
                _tally(diff, start, got, wanted, verdicts)
                locator.add(start, verdicts.wrong)
    diff.heat_map = locator.heat_map()
    if not diff.finite:
        diff.warning = "holds no finite value" if diff.compared else "is empty"
    elif zeros_pass and not all_zero:
        diff.warning = "has a tolerance that all zeros would also pass"


def _chunks(
    actual: Array, expected: Array, tolerance: Tolerance | Override
) -> Iterator[tuple[int, Array, Array, Tolerance | Override]]:
    def part(array: Any, start: int) -> Any:
        if np.shape(array) != expected.shape:
            if np.ndim(array) == 0:
                return array
            array = np.broadcast_to(array, expected.shape)
        array = np.asarray(array)
        flat = array.reshape(-1) if array.flags.c_contiguous else array.flat
        return as_tensor(flat[start : start + CHUNK])

    for start in range(0, expected.size, CHUNK):
        allowed = tolerance
        if isinstance(tolerance, Tolerance):
            allowed = Tolerance(part(tolerance.error, start), part(tolerance.moved, start))
        yield start, part(actual, start), part(expected, start), allowed


def _judge(got: Array, wanted: Array, tolerance: Tolerance | Override) -> _Verdicts:
    if got.dtype.kind == "c" or wanted.dtype.kind == "c":
        real = _judge(got.real, wanted.real, tolerance)
        imaginary = _judge(got.imag, wanted.imag, tolerance)
        return _Verdicts(*map(np.maximum, real, imaginary))
    if got.dtype == wanted.dtype and not _is_inexact(wanted.dtype):
        return _judge_integers(got, wanted)
    return _judge_floats(got, wanted, tolerance)


def _judge_integers(got: Array, wanted: Array) -> _Verdicts:
    wrong = got != wanted
    if wanted.dtype.kind == "b":
        return _Verdicts(wrong, wrong.astype(np.uint64), np.zeros(wrong.size))
    # The true difference always fits in uint64, whose subtraction wraps to it.
    larger, smaller = np.maximum(got, wanted), np.minimum(got, wanted)
    error = larger.astype(np.uint64) - smaller.astype(np.uint64)
    return _Verdicts(wrong, error, np.zeros(wrong.size))


def _judge_floats(got: Array, wanted: Array, tolerance: Tolerance | Override) -> _Verdicts:
    # float64 cannot tell large integers apart.
    wide = np.float64 if got.dtype in FLOATS and wanted.dtype in FLOATS else np.longdouble
    a: Array = got.astype(wide)
    e: Array = wanted.astype(wide)
    error = np.abs(a - e)
    if isinstance(tolerance, Override):
        allowed = tolerance.atol + tolerance.rtol * np.abs(e)
    else:
        allowed = np.broadcast_to(tolerance.error, e.shape)
        if wanted.dtype in HALVES:
            allowed = np.where(allowed > 0, allowed + _last_place(e, wanted.dtype), 0.0)
    special = ~np.isfinite(error)
    if special.any():
        alike = (a == e) | (np.isnan(a) & np.isnan(e))
        error = np.where(special, np.where(alike, 0.0, np.inf), error)
        allowed = np.where(special, 0.0, allowed)
    wrong = ~(error <= allowed)
    if isinstance(tolerance, Tolerance) and np.any(tolerance.moved):
        wrong |= tolerance.moved & (e == 0) & (np.signbit(a) != np.signbit(e))
    return _Verdicts(wrong, error, allowed)


def _last_place(values: Array, dtype: DType) -> Array:
    """The gap between neighbours of `dtype` at each value."""
    info = ml_dtypes.finfo(dtype)
    exponent = np.frexp(np.maximum(np.abs(values), float(info.smallest_normal)))[1]
    return np.asarray(np.ldexp(float(info.eps), exponent - 1))


def _tally(diff: OutputDiff, start: int, got: Array, wanted: Array, verdicts: _Verdicts) -> None:
    def position(offset: Any) -> tuple[int, ...]:
        return tuple(map(int, np.unravel_index(start + offset, diff.shape)))

    def worse(so_far: Extreme | None, errors: Array) -> Extreme | None:
        offset = errors.argmax()
        if errors[offset] > (so_far.error if so_far else 0):
            return Extreme(_number(errors[offset]), position(offset))
        return so_far

    wrong, error, allowed = verdicts
    size = np.abs(wanted if wanted.dtype.kind == "c" else wanted.astype(np.float64))
    relative = error / size
    undefined = np.isnan(relative)
    if undefined.any():
        relative[undefined] = error[undefined]
    diff.worst_absolute = worse(diff.worst_absolute, error)
    diff.worst_relative = worse(diff.worst_relative, relative)

    diff.differing += int(np.count_nonzero(wrong))
    kept = diff.worst_elements
    if len(kept) == WORST_KEPT:
        wrong = wrong & (error > kept[-1].error)
    offsets = np.flatnonzero(wrong)
    for at in offsets[np.argsort(-error[offsets].astype(np.float64), kind="stable")[:WORST_KEPT]]:
        values = (_number(got[at]), _number(wanted[at]), _number(error[at]), float(allowed[at]))
        kept.append(Element(position(at), *values))
    diff.worst_elements = sorted(kept, key=lambda element: -element.error)[:WORST_KEPT]


def _number(scalar: Any) -> Any:
    return float(scalar) if scalar.dtype == np.longdouble else scalar.item()


def _describe(tolerance: Tolerance | Override) -> str:
    if isinstance(tolerance, Override):
        return f"rtol {tolerance.rtol:g}, atol {tolerance.atol:g}"
    largest = float(np.max(tolerance.error, initial=0.0))
    if largest > 0:
        return f"rounding bound, at most {largest:.2g}"
    return "bits" if np.size(tolerance.moved) and np.all(tolerance.moved) else "exact"
