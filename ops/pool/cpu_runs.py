"""Pooling where each window is one unbroken run of memory, as in global pooling."""

import numpy as np

from oprun.jit import (
    LANES,
    Const,
    Pointer,
    Work,
    cast,
    kernel,
    lane_numbers,
    largest,
    load,
    maximum,
    parallel,
    prefetch,
    splat,
    store,
    total,
    where,
)
from oprun.tensors import Array, accumulator

from .cpu_geometry import Geometry, quotient, tiling
from .cpu_reductions import MAX

CHUNK = 32 * LANES
"""A longer run is reduced in chunks, and then their results are: a tree, whatever its length."""

PREFETCH_AHEAD = 1024


def run_length(g: Geometry) -> int | None:
    """The cells of a window, if the windows lie end to end."""
    length, divided = 1, False
    for axis in reversed(g.axes):
        if axis != tiling(axis.windows, axis.step) or (divided and axis.step > 1):
            return None
        length *= axis.step
        divided |= axis.windows > 1
    return length if g.channels == 1 else None


@kernel
def _reduce_chunks(
    work: Work, x: Pointer, out: Pointer, runs: int, length: int, divisor: int, reduction: int
) -> None:
    chunks = quotient(length + CHUNK - 1, CHUNK)
    neutral = splat(-np.inf if reduction == MAX else 0.0, x)
    for item in work:
        first = item * LANES
        run = quotient(first, chunks)
        offset = (first - run * chunks) * CHUNK
        count = min(runs * chunks - first, LANES)
        results = neutral
        for lane in range(count):
            start = run * length + offset
            stop = start + min(length - offset, CHUNK)
            whole = stop - (stop - start) % LANES
            partial = load(x, whole, lane_numbers() < stop - whole, neutral)
            for at in range(start, whole, LANES):
                prefetch(x, at + PREFETCH_AHEAD)
                value = load(x, at)
                partial = maximum(partial, value) if reduction == MAX else partial + value
            result = largest(partial) if reduction == MAX else total(partial)
            results = where(lane_numbers() == lane, result, results)
            offset += CHUNK
            if offset >= length:
                run, offset = run + 1, 0
        store(out, first, results / divisor, count)


def reduce_runs(x: Array, out: Array, length: int, reduction: Const) -> None:
    divisor = 1 if reduction == MAX else length
    while length > CHUNK:
        chunks = -(-length // CHUNK)
        partial = np.empty(out.size * chunks, accumulator(x.dtype))
        items = -(-partial.size // LANES)
        parallel(_reduce_chunks, items, x.nbytes, x, partial, out.size, length, 1, reduction)
        x, length = partial, chunks
    items = -(-out.size // LANES)
    parallel(_reduce_chunks, items, x.nbytes, x, out, out.size, length, divisor, reduction)


@kernel
def _fill_runs(work: Work, shares: Pointer, out: Pointer, size: int, length: int) -> None:
    for item in work:
        start, stop = item * CHUNK * LANES, min((item + 1) * CHUNK * LANES, size)
        for run in range(quotient(start, length), quotient(stop - 1, length) + 1):
            share = splat(shares[run] / cast(length, shares), shares)
            end = min((run + 1) * length, stop)
            for at in range(max(run * length, start), end, LANES):
                store(out, at, share, lane_numbers() < end - at)


def spread_runs(out_grad: Array, x_grad: Array, length: int) -> None:
    items = -(-x_grad.size // (CHUNK * LANES))
    parallel(_fill_runs, items, x_grad.nbytes, out_grad, x_grad, x_grad.size, length)
