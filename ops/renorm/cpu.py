"""renorm on the CPU: find each slice's peak, add up its powers, and scale it; all in float64."""

import math
from typing import NamedTuple

import numpy as np

from oprun.jit import (
    LANES,
    Pointer,
    Vector,
    Work,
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
from oprun.jit.powers import inverse_unit, power
from oprun.jit.reductions import corrected, two_sum
from oprun.jit.widening import parallel_widened
from oprun.kernel import implements
from oprun.tensors import Array

from .cpu_layout import MOST_LANES, STRIP, Layout, plan

FIND_PEAKS, ADD_POWERS, SCALE, DONE = range(4)

# The planes of figures that each lane has. The sums are followed by what their additions lost.
PEAK, POWERS, POWERS_LOST, DOT, DOT_LOST, PLANES = range(6)
# What takes the place of the sums once they are complete.
NORM, FACTOR, PULL = POWERS, POWERS_LOST, DOT

EPSILON = float(np.finfo(np.float64).eps)
ELEMENTS_AHEAD = 2 * STRIP * LANES
STACK_FIGURES = PLANES * MOST_LANES


class Job(NamedTuple):
    p: float
    max_norm: float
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

    As in the reference, the unit is the peak or, where that keeps a norm exact, a power of two.
    """
    p, at = job.p, strip.start
    peak = load(figures, 0)
    scale = inverse_unit(peak)
    powers = dot = splat(0, figures)
    while at < strip.end:
        values = _read(x, strip, at)
        if p == 2 or p == 1:
            values *= scale
            powers += values * values if p == 2 else abs(values)
        else:
            values /= peak
            powers += (
                where(abs(values) == 1, splat(1, peak), 0)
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
    pull, scale = load(figures, PULL * plane), inverse_unit(load(figures, 0))
    while at < strip.end:
        prefetch(out, at + strip.ahead)
        values = _read(x, strip, at)
        if job.backward:
            if p == 2:
                slope = values * scale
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
def _coefficients(peak: float, powers: float, dot: float, job: Job) -> tuple[float, float, float]:
    """A slice's norm (0 if it is only copied), its factor, and what multiplies the slope."""
    p, max_norm, backward = job
    if p == math.inf:
        root, unit, pull = 1.0, peak, dot / powers
    elif p == 2 or p == 1:
        root = math.sqrt(powers) if p == 2 else powers
        unit, pull = 1 / inverse_unit(splat(peak, peak))[0], dot / powers
    else:
        root = powers ** (1 / p)
        unit, pull = peak, dot / root
    norm = unit * root if 0 < peak < math.inf else peak
    if backward and peak != 0 and not (peak < math.inf and powers < math.inf):
        return 1.0, math.nan, 0.0
    # The gradient jumps at the limit, so the sum's own rounding must not carry a norm across it.
    margin = 0.0 if p == math.inf else (1 + 1 / p) * EPSILON
    if norm > max_norm * (1 + margin):
        return norm, max_norm / norm, pull
    return 0.0, 1.0, 0.0


@helper
def _settle_slices(phase: int, figures: Pointer, layout: Layout, slices: int, job: Job) -> None:
    """Before a phase, pool what the lanes of each slice have found, and tell them the result."""
    span, plane, period = layout.span, layout.plane, slices * layout.span
    for number in range(slices):
        first = number * span
        peaks = powers = dots = splat(0, figures)
        for repeat in range(layout.repeats):
            for i in range(0, span, LANES):
                lanes, count = figures + (repeat * period + first + i), span - i
                peaks = maximum(peaks, load(lanes, 0, count))
                if phase == SCALE:
                    sums = lanes + POWERS * plane
                    powers += corrected(load(sums, 0, count), load(sums, plane, count))
                    sums = lanes + DOT * plane
                    dots += corrected(load(sums, 0, count), load(sums, plane, count))
        peak = largest(peaks)
        norm = factor = pull = 0.0
        if phase == SCALE:
            norm, factor, pull = _coefficients(peak, total(powers), total(dots), job)
        for repeat in range(layout.repeats):
            for i in range(0, span, LANES):
                lanes, count = figures + (repeat * period + first + i), span - i
                store(lanes, 0, peak, count)
                store(lanes, NORM * plane, norm, count)
                store(lanes, FACTOR * plane, factor, count)
                store(lanes, PULL * plane, pull, count)


@kernel
def _renorm(
    work: Work,
    x: Pointer,
    g: Pointer,
    out: Pointer,
    shared: Pointer,
    layout: Layout,
    job: Job,
    first_phase: int,
    stop_phase: int,
    starts: bool,
) -> None:
    """A group that is cut into pieces keeps its figures in `shared`, between calls."""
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
        for i in range(0, PLANES * plane * starts, LANES):
            store(figures, i, i < plane and first_phase == ADD_POWERS)

        for phase in range(first_phase, stop_phase):
            if phase > first_phase or not starts:
                _settle_slices(phase, figures, layout, count, job)
            run, part = (begin // per_run, begin % per_run) if begin else (0, 0)
            for _ in range(begin, end):
                origin = (run * slices + first_slice) * inner
                start, limit = origin + part * STRIP * pitch, origin + run_length
                ahead = max(STRIP * pitch, ELEMENTS_AHEAD)
                if runs > 1 and start + ahead >= limit:
                    ahead += slices * inner - run_length
                for i in range(0, width, LANES):
                    strip = Strip(
                        start + i, min(start + STRIP * pitch, limit), pitch, width - i, ahead
                    )
                    if phase == FIND_PEAKS:
                        _find_peaks(x, strip, figures + i)
                    elif phase == ADD_POWERS:
                        _add_powers(x, g, strip, figures + i, plane, job)
                    else:
                        _scale(x, g, out, strip, figures + i, plane, job)
                run, part = (run + 1, 0) if part + 1 == per_run else (run, part + 1)


def _run(x: Array, g: Array, out: Array, axis: int, job: Job) -> None:
    groups, layout = plan(x.shape, axis % x.ndim)
    # In float64, the squares of float32 values need no scaling.
    first = ADD_POWERS if x.itemsize == 4 and job.p in (1, 2) else FIND_PEAKS
    tasks, nbytes = groups * layout.pieces, (2 + job.backward) * x.nbytes
    shared = np.empty((groups * (layout.pieces > 1), layout.pieces, PLANES, layout.plane))
    arguments = ((x, g), (out,), shared, layout, job)
    if layout.pieces == 1:
        parallel_widened(_renorm, tasks, nbytes, *arguments, first, DONE, True)
        return
    for phase in range(first, DONE):
        parallel_widened(_renorm, tasks, nbytes, *arguments, phase, phase + 1, phase == first)
        with np.errstate(all="ignore"):
            if phase == FIND_PEAKS:
                shared[:, :, PEAK] = shared[:, :, PEAK].max(axis=1, keepdims=True)
            elif phase == ADD_POWERS:
                shared[:, :, POWERS:] = shared[:, :, POWERS:].sum(axis=1, keepdims=True)


@implements("renorm")
def renorm(x: Array, out: Array, p: float, axis: int, max_norm: float) -> None:
    _run(x, x, out, axis, Job(p, max_norm, backward=False))


@implements("renorm_grad")
def renorm_grad(
    x: Array, out_grad: Array, x_grad: Array, p: float, axis: int, max_norm: float
) -> None:
    _run(x, out_grad, x_grad, axis, Job(p, max_norm, backward=True))
