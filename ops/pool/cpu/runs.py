"""Pooling where each window is one unbroken run of memory, as in global pooling."""

import functools

import numpy as np

from oprun.core.kernel import Step
from oprun.core.tensors import Array, DType, accumulator, ceil_div
from oprun.jit import (
    LANES,
    Const,
    Launch,
    Pointer,
    Vector,
    Work,
    as_ranks,
    cast,
    helper,
    kernel,
    lane_numbers,
    largest,
    load,
    maximum,
    prefetch,
    shuffle,
    splat,
    stack,
    store,
    where,
)

from .geometry import Geometry, quotient
from .reductions import MAX, neutral

CHUNK = 32 * LANES
"""A longer run is reduced in chunks, and then their results are: a tree, whatever its length."""

LONGEST_ROUTED = 2**30
PREFETCH_AHEAD = 1024
LONGEST_UNROLLED = 4 * LANES
READ_AHEAD = 256
STREAMS = 4
"""Memory serves several places that are read side by side faster than it serves one."""
FOLDED = 2 * LANES * LANES
LATEST_ROOM, FOLDING_ROOM = STREAMS * LANES, STREAMS * FOLDED
EVEN, ODD = (tuple(range(first, 2 * LANES, 2)) for first in (0, 1))


def run_length(g: Geometry) -> int | None:
    """The cells of a window, if the windows lie end to end."""
    length, divided = 1, False
    for axis in reversed(g.axes):
        if not axis.is_tiling or (divided and axis.step > 1):
            return None
        length *= axis.step
        divided |= axis.windows > 1
    return length if g.channels == 1 else None


@kernel
def _reduce_chunks(
    work: Work,
    x: Pointer,
    out: Pointer,
    runs: int,
    length: int,
    divisor: int,
    reduction: int,
    neutral: float,
    longest: int,
    streams: int,
) -> None:
    """An item is as many chunks as a vector has lanes, so that their sums are finished together.

    It has so many in each of the `streams`, which share the runs. The last may overlap another.
    """
    chunks, share = quotient(length + CHUNK - 1, CHUNK), quotient(runs + streams - 1, streams)
    tensor = as_ranks(x) if reduction == MAX else x
    latest, partials = stack(tensor, LATEST_ROOM), stack(tensor, FOLDING_ROOM)
    for item in work:
        first = item * LANES
        run = first if longest < CHUNK else quotient(first, chunks)
        offset = (first - run * chunks) * CHUNK
        count = min(share * chunks - first, LANES)
        cells = tensor + (run * length + offset)
        for lane in range(count):
            size = longest if longest < CHUNK else min(length - offset, CHUNK)
            whole = (size - 1) & -LANES
            for stream in range(streams):
                last = min(stream * share, runs - share) * length + whole
                prefetch(cells, last + READ_AHEAD)
                store(latest, stream * LANES, load(cells, last, size - whole, neutral))
            for at in range(0, whole, LANES):
                for stream in range(streams):
                    cell = min(stream * share, runs - share) * length + at
                    prefetch(cells, cell + READ_AHEAD)
                    value, partial = load(cells, cell), load(latest, stream * LANES)
                    partial = maximum(value, partial) if reduction == MAX else partial + value
                    store(latest, stream * LANES, partial)
            for stream in range(streams):
                store(partials, stream * FOLDED + lane * LANES, load(latest, stream * LANES))
            cells += size
            offset = offset + CHUNK if offset + CHUNK < length else 0
        for stream in range(streams):
            folded = _fold(partials + stream * FOLDED, reduction)
            target = min(stream * share, runs - share) * chunks + first
            if reduction == MAX:
                store(as_ranks(out), target, folded, count)
            else:
                store(out, target, folded / divisor, count)


@helper
def _fold(partials: Pointer, reduction: int) -> Vector:
    """Each step folds two vectors into one and appends it. The last has one lane for each."""
    for step in range(LANES - 1):
        low, high = load(partials, 2 * step * LANES), load(partials, (2 * step + 1) * LANES)
        even, odd = shuffle(low, high, EVEN), shuffle(low, high, ODD)
        folded = maximum(even, odd) if reduction == MAX else even + odd
        store(partials, (LANES + step) * LANES, folded)
    return folded


def plan_reduction(
    runs: int, length: int, reduction: Const, dtype: DType, *, specialised: bool, divisor: int = 0
) -> Step:
    """The result takes `x` and `out`."""
    divisor, how = divisor or length, (reduction, neutral(reduction, dtype))
    chunks, nbytes = ceil_div(length, CHUNK), 4 * runs * length
    streams = Const(STREAMS if specialised and runs >= 2 * STREAMS else 1)
    items = ceil_div(ceil_div(runs, streams) * chunks, LANES)
    launch = functools.partial(Launch, _reduce_chunks, items, nbytes)
    if chunks == 1:
        longest = Const(length) if specialised and length <= LONGEST_UNROLLED else length
        return launch(runs, length, divisor, *how, longest, streams)
    first, kept = (
        launch(runs, length, 1, *how, CHUNK, streams),
        dtype if reduction == MAX else accumulator(dtype),
    )
    then = plan_reduction(runs, chunks, reduction, kept, specialised=False, divisor=divisor)

    def in_stages(x: Array, out: Array) -> None:
        partial = np.empty(runs * chunks, kept)
        first(x, partial)
        then(partial, out)

    return in_stages


@kernel
def _fill_runs(work: Work, shares: Pointer, out: Pointer, size: int, length: int) -> None:
    for item in work:
        start, stop = item * CHUNK * LANES, min((item + 1) * CHUNK * LANES, size)
        for run in range(quotient(start, length), quotient(stop - 1, length) + 1):
            share = splat(shares[run] / cast(length, shares), shares)
            end = min((run + 1) * length, stop)
            for at in range(max(run * length, start), end, LANES):
                prefetch(out, at + PREFETCH_AHEAD)
                store(out, at, share, end - at)


def plan_spread(runs: int, length: int) -> Launch:
    """It takes `out_grad` and `x_grad`."""
    size = runs * length
    return Launch(_fill_runs, ceil_div(size, CHUNK * LANES), 4 * size, size, length)


@kernel
def _route_runs(
    work: Work, x: Pointer, out: Pointer, out_grad: Pointer, x_grad: Pointer, length: int
) -> None:
    for run in work:
        cells, sums, wanted = x + run * length, x_grad + run * length, out[run]
        # Counted from the run's end, the first match is the largest, and none is 0.
        matches = splat(0, np.int32)
        for at in range(0, length, LANES):
            prefetch(cells, at + PREFETCH_AHEAD)
            prefetch(sums, at + PREFETCH_AHEAD)
            from_end = (length - at) - lane_numbers()
            matches = maximum(matches, where(load(cells, at, length - at) == wanted, from_end, 0))
            store(sums, at, 0, length - at)
        first = largest(matches)
        if first > 0:
            sums[length - first] = out_grad[run]


def plan_max_grad(runs: int, length: int) -> Launch:
    """A run stays with one thread, and is numbered in int32."""
    return Launch(_route_runs, runs, 8 * runs * length, length)
