"""One tensor against another: counts, the worst elements, and where they lie."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from oprun.compare.elements import Verdicts, is_inexact, judge
from oprun.compare.heat_map import Order, Places, heat_map, places
from oprun.core.tensors import Array, DType, as_tensor, shape_text
from oprun.core.tolerance import SELECTED, Override, Tolerance
from oprun.environment import available_cores
from oprun.results import Element, Extreme, OutputDiff

WORST_KEPT = 5
CHUNK = 1 << 18
"""Elements judged at a time, so that temporaries stay in cache and files can stay on disk."""
CHUNKS_PER_THREAD = 8
MOST_THREADS = 4


def compare(
    name: str,
    actual: Array | None,
    expected: Array,
    tolerance: Tolerance | Override = SELECTED,
    *,
    any_dtype: bool = False,
    channels_last: bool = False,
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
        if not is_inexact(dtype) and not is_inexact(_native(actual.dtype)):
            tolerance = SELECTED if isinstance(tolerance, Override) else Tolerance(tolerance.error)
        _compare_values(diff, _Pair(actual, expected, tolerance), channels_last)
    return diff


def wrong_elements(actual: Array, expected: Array, tolerance: Tolerance | Override) -> Array:
    """Which elements `compare` would count as differing, for tensors of one shape and dtype."""
    pair, wrong = _Pair(actual, expected, tolerance), np.zeros(expected.size, dtype=bool)
    with np.errstate(all="ignore"):
        for start in pair.starts:
            wrong[start : start + CHUNK] = judge(*pair.chunk(start)).wrong
    return wrong.reshape(expected.shape, order=pair.order)


def _native(dtype: DType) -> DType:
    return dtype if dtype.isnative else dtype.newbyteorder("=")


class _Pair:
    """Two tensors of one shape and their tolerance, read in flat chunks."""

    def __init__(self, actual: Array, expected: Array, tolerance: Tolerance | Override) -> None:
        self.actual, self.expected, self.tolerance = actual, expected, tolerance
        self.order: Order = "F" if np.isfortran(actual) and np.isfortran(expected) else "C"
        self.starts = range(0, expected.size, CHUNK)

    def chunk(self, start: int) -> tuple[Array, Array, Tolerance | Override]:
        tolerance = self.tolerance
        if isinstance(tolerance, Tolerance):
            parts: list[Any] = [self._part(x, start) if np.ndim(x) else x for x in tolerance]
            tolerance = Tolerance(*parts)
        return self._part(self.actual, start), self._part(self.expected, start), tolerance

    def _part(self, array: Any, start: int) -> Array:
        if array.shape != self.expected.shape:
            array = np.broadcast_to(array, self.expected.shape)
        array = array.T if self.order == "F" else array
        flat = array.reshape(-1) if array.flags.c_contiguous else array.flat
        return as_tensor(flat[start : start + CHUNK])

    def position(self, offset: int) -> tuple[int, ...]:
        return tuple(map(int, np.unravel_index(offset, self.expected.shape, self.order)))


class _Tally:
    """What one thread finds in its share of the chunks."""

    def __init__(self, pair: _Pair, starts: Iterable[int]) -> None:
        self._pair = pair
        self.finite = self.differing = 0
        self.absolute: Extreme | None = None
        self.relative: Extreme | None = None
        self.worst: list[Element] = []
        self.places: list[Places] = []
        with np.errstate(all="ignore"):
            for start in starts:
                got, wanted, tolerance = pair.chunk(start)
                self.finite += int(np.count_nonzero(np.isfinite(wanted)))
                if not _same_bits(got, wanted):
                    verdicts = judge(got, wanted, tolerance)
                    self._note_errors(start, wanted, verdicts.error)
                    self._note_wrong(start, got, wanted, verdicts)

    def _note_errors(self, start: int, wanted: Array, error: Array) -> None:
        def worse(so_far: Extreme | None, errors: Array) -> Extreme | None:
            at = int(errors.argmax())
            if np.isnan(errors[at]):  # 0 / 0, or an error against a NaN
                return worse(so_far, np.where(np.isnan(errors), error, errors))
            if errors[at] > (so_far.error if so_far else 0):
                return Extreme(_number(errors[at]), self._pair.position(start + at))
            return so_far

        size = np.abs(wanted if wanted.dtype.kind in "fc" else wanted.astype(np.float64))
        self.absolute, self.relative = (
            worse(self.absolute, error),
            worse(self.relative, error / size),
        )

    def _note_wrong(self, start: int, got: Array, wanted: Array, verdicts: Verdicts) -> None:
        wrong, error, allowed = verdicts
        count = int(np.count_nonzero(wrong))
        if not count:
            return
        self.differing += count
        self.places.append(places(start, wrong, count, self._pair.expected.size))
        if len(self.worst) == WORST_KEPT:
            if error.max() <= self.worst[-1].error:
                return
            wrong = wrong & (error > self.worst[-1].error)
        offsets = np.flatnonzero(wrong)
        ranked = offsets[np.argsort(-error[offsets].astype(np.float64), kind="stable")]
        found = [
            Element(
                self._pair.position(start + at),
                _number(got[at]),
                _number(wanted[at]),
                _number(error[at]),
                float(allowed[at] if allowed.ndim else allowed),
            )
            for at in ranked[:WORST_KEPT]
        ]
        self.worst = _worst(self.worst + found)


def _compare_values(diff: OutputDiff, pair: _Pair, channels_last: bool) -> None:
    tallies = _tally_in_threads(pair)
    diff.tolerance, diff.compared = _describe(pair.tolerance), pair.expected.size
    diff.finite = sum(tally.finite for tally in tallies)
    diff.differing = sum(tally.differing for tally in tallies)
    diff.worst_absolute = _largest(tally.absolute for tally in tallies)
    diff.worst_relative = _largest(tally.relative for tally in tallies)
    diff.worst_elements = _worst(element for tally in tallies for element in tally.worst)
    if diff.differing:
        found = [each for tally in tallies for each in tally.places]
        diff.heat_map = heat_map(diff.shape, pair.order, found, channels_last=channels_last)
    if not diff.finite:
        diff.warning = (
            "holds no finite value" if diff.compared else "is empty: 0 elements were compared"
        )
    elif not diff.differing and _zeros_would_pass(pair):
        diff.warning = "has a tolerance that all zeros would also pass"


def _tally_in_threads(pair: _Pair) -> list[_Tally]:
    count = len(pair.starts)
    threads = min(count // CHUNKS_PER_THREAD, available_cores(), MOST_THREADS)
    if threads < 2:
        return [_Tally(pair, pair.starts)]
    # Having once freed a large block, malloc stops handing the chunks' pages back to the system.
    np.empty(64 * CHUNK, np.uint8)
    shares = [
        pair.starts[count * n // threads : count * (n + 1) // threads] for n in range(threads)
    ]
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(_Tally, [pair] * threads, shares))


def _zeros_would_pass(pair: _Pair) -> bool:
    """Whether the tolerance swallows data that is not all zeros itself."""
    has_data = False
    with np.errstate(all="ignore"):
        for start in pair.starts:
            _, wanted, tolerance = pair.chunk(start)
            if judge(np.zeros_like(wanted), wanted, tolerance).wrong.any():
                return False
            has_data = has_data or bool(wanted.any())
    return has_data


def _same_bits(got: Array, wanted: Array) -> bool:
    word = f"u{min(got.itemsize, 8)}"
    return got.dtype == wanted.dtype and bool((got.view(word) == wanted.view(word)).all())


def _largest(extremes: Iterable[Extreme | None]) -> Extreme | None:
    return max(filter(None, extremes), key=lambda extreme: extreme.error, default=None)


def _worst(elements: Iterable[Element]) -> list[Element]:
    return sorted(elements, key=lambda element: -element.error)[:WORST_KEPT]


def _number(scalar: Any) -> Any:
    value = scalar.item()
    if isinstance(value, np.generic):  # a long double
        return complex(scalar) if scalar.dtype.kind == "c" else float(scalar)
    return value


def _describe(tolerance: Tolerance | Override) -> str:
    if isinstance(tolerance, Override):
        return f"rtol {tolerance.rtol:g}, atol {tolerance.atol:g}"
    largest = float(np.max(tolerance.error, initial=0.0))
    if largest > 0:
        return f"rounding bound, at most {largest:.2g}"
    return "bits" if np.size(tolerance.moved) and np.all(tolerance.moved) else "exact"
