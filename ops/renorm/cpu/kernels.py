"""The renorm kernel: find each slice's peak, add up its powers, and scale it; all in float64."""

import math
from typing import NamedTuple

import numpy as np

from oprun.jit import (
    LANES,
    Pointer,
    Vector,
    Work,
    any_lane,
    cast,
    helper,
    kernel,
    largest,
    load,
    maximum,
    prefetch,
    splat,
    stack,
    store,
    total,
    where,
)
from oprun.jit.powers import power
from oprun.jit.reductions import corrected, two_sum

from .layout import MOST_LANES, STRIP, Layout

FIND_PEAKS, ADD_POWERS, SCALE, DONE = range(4)

# The planes of figures that each lane has. The sums are followed by what their additions lost.
PEAK, POWERS, POWERS_LOST, DOT, DOT_LOST, PLANES = range(6)
# What takes their place once they are complete.
UNIT, NORM, FACTOR, PULL = PEAK, POWERS, POWERS_LOST, DOT

ELEMENTS_AHEAD = 4 * STRIP * LANES
LARGEST_EXPONENT = 1023
SMALLEST_FLOAT32 = float(np.finfo(np.float32).smallest_normal)
STACK_FIGURES = PLANES * MOST_LANES


class Job(NamedTuple):
    p: float
    max_norm: float
    limit: float
    """The largest computed norm that counts as no more than `max_norm`."""
    backward: bool


class Strip(NamedTuple):
    """Vectors of so many `lanes`, `pitch` apart, from `start` up to `end`."""

    start: int
    end: int
    pitch: int
    lanes: int
    ahead: int
    """How far on to prefetch."""


@helper
def _read(tensor: Pointer, strip: Strip, at: int) -> Vector:
    prefetch(tensor, at + strip.ahead)
    return cast(load(tensor, at, min(strip.lanes, strip.end - at)), np.float64)


@helper
def _find_peaks(x: Pointer, strip: Strip, figures: Pointer) -> None:
    peak, at = load(figures, 0), strip.start
    while at < strip.end:
        peak = maximum(peak, abs(_read(x, strip, at)))
        at += strip.pitch
    store(figures, 0, peak)


@helper
def _add_powers(
    x: Pointer, g: Pointer, strip: Strip, figures: Pointer, plane: int, job: Job
) -> None:
    """Sums of |x / unit| ** p and of g * x / unit.

    As in the reference, the unit is the peak. For a `p` of 1 or 2 it is a power of two instead,
    which keeps a norm exact, and the plane holds its inverse.
    """
    p, at = job.p, strip.start
    unit = load(figures, UNIT * plane)
    powers = dot = splat(0, figures)
    while at < strip.end:
        values = _read(x, strip, at)
        if p == 2 or p == 1:
            values *= unit
            powers += values * values if p == 2 else abs(values)
        else:
            values /= unit
            powers += (
                where(abs(values) == 1, splat(1, unit), 0)
                if p == math.inf
                else power(abs(values), p)
            )
        if job.backward:
            dot += values * _read(g, strip, at)
        at += strip.pitch
    for which in range(1 + job.backward):
        sums = figures + (DOT if which else POWERS) * plane
        result, loss = two_sum(load(sums, 0), dot if which else powers)
        store(sums, 0, result)
        store(sums, plane, load(sums, plane) + loss)


@helper
def _scale(
    x: Pointer, g: Pointer, out: Pointer, strip: Strip, figures: Pointer, plane: int, job: Job
) -> None:
    p, at = job.p, strip.start
    norm, factor = load(figures, NORM * plane), load(figures, FACTOR * plane)
    pull, unit = load(figures, PULL * plane), load(figures, UNIT * plane)
    if not (job.backward or any_lane(factor < SMALLEST_FLOAT32)):
        own_factor = cast(factor, x)  # One more rounding, in place of two conversions a value.
        for at in range(strip.start, strip.end, strip.pitch):
            prefetch(x, at + strip.ahead)
            prefetch(out, at + strip.ahead)
            lanes = min(strip.lanes, strip.end - at)
            store(out, at, load(x, at, lanes) * own_factor, lanes)
        return
    while at < strip.end:
        prefetch(out, at + strip.ahead)
        values = _read(x, strip, at)
        if job.backward:
            if p == 2:
                slope = values * unit
            else:
                slope = splat(1, figures)
                if p == math.inf:
                    slope = where(abs(values) == norm, slope, 0)
                elif p != 1:
                    slope = where(values == 0, 0, power(abs(values) / norm, p - 1))
                slope = where(values < 0, 0 - slope, slope)
            upstream = _read(g, strip, at)
            copied = where(job.max_norm > 0, upstream, 0)
            result = where(norm > 0, factor * (upstream - slope * pull), copied)
        else:
            result = values * factor
        store(out, at, result, min(strip.lanes, strip.end - at))
        at += strip.pitch


@helper
def _coefficients(unit: float, powers: float, dot: float, job: Job) -> tuple[float, float, float]:
    """A slice's norm (0 if it is only copied), its factor, and what multiplies the slope."""
    p, max_norm, limit, backward = job
    if p == 2 or p == 1:
        norm, divisor = (math.sqrt(powers) if p == 2 else powers) / unit, powers
    elif not 0 < unit < math.inf:
        norm = divisor = powers = unit
    elif p == math.inf:
        norm, divisor = unit, powers
    else:
        divisor = powers ** (1 / p)
        norm = unit * divisor
    if backward and not powers < math.inf:
        return 1.0, math.nan, 0.0
    if norm > limit:
        return norm, max_norm / norm, dot / divisor
    return 0.0, 1.0, 0.0


@helper
def _pooled(plane: Pointer, layout: Layout, period: int, sums: bool) -> float:
    """The sum, or else the largest, of what the lanes of one slice have found."""
    result = splat(0, plane)
    for repeat in range(layout.repeats):
        for i in range(0, layout.span, LANES):
            at, lanes = repeat * period + i, layout.span - i
            found = load(plane, at, lanes)
            if sums:
                result += corrected(found, load(plane, layout.plane + at, lanes))
            else:
                result = maximum(result, found)
    return float(total(result) if sums else largest(result))


@helper
def _tell_lanes(plane: Pointer, layout: Layout, period: int, figure: float) -> None:
    for repeat in range(layout.repeats):
        for i in range(0, layout.span, LANES):
            store(plane, repeat * period + i, figure, layout.span - i)


@helper
def _settle_slices(phase: int, figures: Pointer, layout: Layout, slices: int, job: Job) -> None:
    """Turns the findings of the phase before into what `phase` needs."""
    plane, period = layout.plane, slices * layout.span
    for number in range(slices):
        lanes = figures + number * layout.span
        if phase == ADD_POWERS:
            unit = _pooled(lanes, layout, period, False)
            if job.p == 2 or job.p == 1:
                unit = math.ldexp(1.0, min(1 - math.frexp(unit)[1], LARGEST_EXPONENT))
            _tell_lanes(lanes, layout, period, unit)
            continue
        powers = _pooled(lanes + POWERS * plane, layout, period, True)
        dot = _pooled(lanes + DOT * plane, layout, period, True) if job.backward else 0.0
        norm, factor, pull = _coefficients(lanes[UNIT * plane], powers, dot, job)
        _tell_lanes(lanes + FACTOR * plane, layout, period, factor)
        if job.backward:
            _tell_lanes(lanes + NORM * plane, layout, period, norm)
            _tell_lanes(lanes + PULL * plane, layout, period, pull)


@kernel
def renorm(
    work: Work,
    x: Pointer,
    g: Pointer,
    out: Pointer,
    shared: Pointer,
    layout: Layout,
    job: Job,
    whole_p: int,
    backward: int,
    first_phase: int,
    stop_phase: int,
    starts: bool,
) -> None:
    """A group that is cut into pieces keeps its figures in `shared`, between calls.

    `whole_p` (a `p` of 1 or 2, or else 0) and `backward` repeat the job, and may be constants.
    """
    job = Job(float(whole_p) if whole_p else job.p, job.max_norm, job.limit, backward != 0)
    slices, inner, group, span, repeats, runs, run_length, pitch, per_run, pieces, plane = layout
    own = stack(shared, STACK_FIGURES)
    for task in work:
        first_slice, piece, figures = task * group, 0, own
        begin, end = 0, runs * per_run
        if pieces > 1:
            first_slice, piece = task // pieces * group, task % pieces
            begin, end = piece * end // pieces, (piece + 1) * end // pieces
            figures = shared + task * PLANES * plane
        count = min(group, slices - first_slice)
        width = repeats * count * span
        # Zeros, but for a unit of 1 where the peaks are skipped.
        for i in range(0, PLANES * plane * starts, LANES):
            store(figures, i, i < plane and first_phase == ADD_POWERS)

        for phase in range(first_phase, stop_phase):
            if phase > first_phase or not starts:
                _settle_slices(phase, figures, layout, count, job)
            run, part = (begin // per_run, begin % per_run) if begin else (0, 0)
            for _ in range(begin, end):
                origin = (run * slices + first_slice) * inner
                start, limit = origin + part * STRIP * pitch, origin + run_length
                stop, ahead = min(start + STRIP * pitch, limit), max(STRIP * pitch, ELEMENTS_AHEAD)
                if runs > 1 and start + ahead >= limit:
                    ahead += slices * inner - run_length  # into the next run
                for i in range(0, width, LANES):
                    strip = Strip(start + i, stop, pitch, width - i, ahead)
                    if phase == FIND_PEAKS:
                        _find_peaks(x, strip, figures + i)
                    elif phase == ADD_POWERS:
                        _add_powers(x, g, strip, figures + i, plane, job)
                    else:
                        _scale(x, g, out, strip, figures + i, plane, job)
                run, part = (run + 1, 0) if part + 1 == per_run else (run, part + 1)
