"""segment_pool on the CPU.

Work is shared out as pieces of rows and panels of columns. A segment belongs to the piece in which
it starts; pieces that lie wholly inside a long one are reduced beforehand, on all threads. Rows
are combined a strip at a time in registers, and strips are added without loss.
"""

import functools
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
    load,
    maximum,
    minimum,
    prefetch,
    splat,
    stack,
    store,
    total,
    where,
)
from oprun.jit.reductions import (
    ADD,
    MAXIMUM,
    MINIMUM,
    corrected,
    divide,
    identity,
    limits,
    two_sum,
    wrap,
)
from oprun.jit.widening import WIDE, parallel_widened
from oprun.kernel import implements
from oprun.tensors import Array, DType, Shape

OPERATIONS = {"SUM": ADD, "MEAN": ADD, "MAX": MAXIMUM, "MIN": MINIMUM}

STRIP = LANES
"""Vectors that are added one after the other; few enough that float64 stays accurate."""
PANEL = 1024
PANEL_AND_LOSSES = 2 * PANEL
PIECE_ELEMENTS = 32 * 1024
FEWEST_PIECE_ROWS = 128
ELEMENTS_AHEAD = 1024


class Layout(NamedTuple):
    rows: int
    width: int
    piece: int
    """Rows in a piece."""
    panels: int
    stacked: int
    """Rows that fit side by side in one vector."""
    ahead: int
    """How far on to prefetch."""


class Pooling(NamedTuple):
    operation: int
    averages: bool
    lowest: int
    highest: int


@functools.lru_cache(maxsize=64)
def _plan(shape: Shape, pooltype: str, dtype: DType) -> tuple[int, Layout, Pooling, float]:
    rows, width = shape[0], math.prod(shape[1:])
    piece = max(PIECE_ELEMENTS // max(width, 1), FEWEST_PIECE_ROWS)
    panels = max(-(-width // PANEL), 1)
    stacked = max(LANES // width, 1) if width else 1
    ahead = max(STRIP * width, ELEMENTS_AHEAD) if width <= PANEL // 4 else 8 * LANES
    layout = Layout(rows, width, piece, panels, stacked, ahead)
    pooling = Pooling(OPERATIONS[pooltype], pooltype == "MEAN", *limits(dtype))
    return -(-rows // piece) * panels, layout, pooling, identity(pooling.operation, dtype)


@helper
def _rows_with_id(ids: Pointer, segment: int, row: int, stop: int) -> int:
    """How many there are from `row` on, counting no further than `stop` or a vector's worth."""
    matches = load(ids, row, stop - row, -1) == segment
    return int(total(cast(matches, np.int32)))


@helper
def _combine(operation: int, first: Vector, second: Vector) -> Vector:
    if operation == ADD:
        return first + second
    return maximum(first, second) if operation == MAXIMUM else minimum(first, second)


@helper
def _strip(
    operation: int, neutral: float, x: Pointer, size: int, pitch: int, lanes: int, ahead: int
) -> Vector:
    """Combines the vectors that lie `pitch` apart in the first `size` elements."""
    result, at = splat(neutral, neutral), 0
    while at < size:
        prefetch(x, at + ahead)
        terms = load(x, at, min(lanes, size - at), neutral)
        result = _combine(operation, result, cast(terms, neutral))
        at += pitch
    return result


@helper
def _absorb(operation: int, totals: Pointer, at: int, terms: Vector) -> None:
    """`totals` goes on with what its additions have lost."""
    if operation == ADD:
        result, loss = two_sum(load(totals, at), terms)
        store(totals, PANEL + at, load(totals, PANEL + at) + loss)
    else:
        result = _combine(operation, load(totals, at), terms)
    store(totals, at, result)


@kernel
def _segment_pool(
    work: Work,
    x: Pointer,
    ids: Pointer,
    out: Pointer,
    counts: Pointer,
    partials: Pointer,
    layout: Layout,
    pooling: Pooling,
    neutral: float,
    fills_partials: bool,
) -> None:
    """`partials` has a row for each piece, which is used if the piece continues one segment."""
    rows, width, piece, panels, stacked, ahead = layout
    operation, averages, lowest, highest = pooling
    totals = stack(partials, PANEL_AND_LOSSES)
    for task in work:
        first, left = task // panels * piece, task % panels * PANEL
        last, columns = min(first + piece, rows), min(width - left, PANEL)
        previous = ids[first - 1] if first else -1
        row = first
        if fills_partials != (ids[last - 1] == previous):
            continue
        while not fills_partials and ids[row] == previous:
            row += _rows_with_id(ids, previous, row, last)

        while row < last:
            segment, start = ids[row], row
            for empty in range(previous + 1, segment):
                for i in range(0, columns, LANES):
                    store(out, empty * width + left + i, 0, columns - i)
                if averages:
                    counts[empty] = 0
            previous = segment

            row += _rows_with_id(ids, segment, row, rows)
            is_short = row - start < STRIP and not fills_partials
            if not is_short:
                for i in range(0, columns, LANES):
                    store(totals, i, neutral)
                    store(totals, PANEL + i, 0)
                row, border = start, last
                while row < rows and ids[row] == segment and (row < last or not fills_partials):
                    if row == border:
                        border = min(border + piece, rows)
                        if ids[border - 1] == segment:
                            partial = partials + (row // piece * width + left)
                            for i in range(0, columns, LANES):
                                _absorb(
                                    operation, totals, i, load(partial, i, columns - i, neutral)
                                )
                            row = border
                            continue
                    stop = min(row + STRIP * stacked, border)
                    if ids[stop - 1] != segment:
                        stop = row + _rows_with_id(ids, segment, row, stop)
                    size, pitch = (stop - row) * width - left, stacked * width
                    for i in range(0, columns, LANES):
                        corner, lanes = x + (row * width + left + i), stacked * columns - i
                        terms = _strip(operation, neutral, corner, size - i, pitch, lanes, ahead)
                        _absorb(operation, totals, i, terms)
                    row = stop

            for i in range(0, columns, LANES):
                lanes = columns - i
                if is_short:
                    corner, size = x + (start * width + left + i), (row - start) * width - left - i
                    result = _strip(operation, neutral, corner, size, width, lanes, ahead)
                else:
                    result = corrected(load(totals, i), load(totals, PANEL + i))
                    store(totals, i, result)
                    for other in range(1, stacked):
                        result = _combine(operation, result, load(totals, other * width, lanes))
                if fills_partials:
                    store(partials, first // piece * width + left + i, result, lanes)
                    continue
                if averages:
                    result = divide(wrap(result, lowest, highest), row - start)
                prefetch(out, (segment + 2) * width + left + i)
                store(out, segment * width + left + i, result, lanes)
            if averages and not fills_partials:
                counts[segment] = row - start


@helper
def _first_row_from(ids: Pointer, rows: int, segment: int) -> int:
    """The first row whose id is at least `segment`."""
    low, high = 0, rows
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if ids[middle] < segment else (low, middle)
    return low


@kernel
def _segment_pool_grad(
    work: Work,
    x: Pointer,
    ids: Pointer,
    out: Pointer,
    out_grad: Pointer,
    x_grad: Pointer,
    layout: Layout,
    pooling: Pooling,
) -> None:
    rows, width, piece, panels, _, ahead = layout
    selects = pooling.operation != ADD
    for task in work:
        row, left = task // panels * piece, task % panels * PANEL
        last, columns = min(row + piece, rows), min(width - left, PANEL)
        previous, count = -1, 0
        while row < last:
            segment = ids[row]
            strip = _rows_with_id(ids, segment, row, last)
            if pooling.averages and segment != previous:
                count = strip
                if previous < 0 or strip == STRIP or row + strip == last:
                    end = _first_row_from(ids, rows, segment + 1)
                    count = end - _first_row_from(ids, rows, segment)
            for i in range(0, columns, LANES):
                lanes, pooled = columns - i, segment * width + left + i
                prefetch(out_grad, pooled + 2 * width)
                g = load(out_grad, pooled, lanes)
                if pooling.averages:
                    g = divide(g, count)
                winner = load(out, pooled, lanes) if selects else g
                for line in range(row, row + strip):
                    at, share = line * width + left + i, g
                    prefetch(x_grad, at + ahead)
                    if selects:
                        prefetch(x, at + ahead)
                        share = where(load(x, at, lanes) == winner, g, 0)
                    store(x_grad, at, share, lanes)
            previous = segment
            row += strip


# The ids have been checked already, since the size of the output comes from them.
@implements("segment_pool", checks_values=True)
def segment_pool(
    x: Array, segment_ids: Array, out: Array, summed_ids: Array | None, pooltype: str
) -> None:
    tasks, layout, pooling, neutral = _plan(x.shape, pooltype, x.dtype)
    pieces = tasks // layout.panels
    partials = np.empty(pieces * layout.width if pieces > 1 else 0, WIDE[x.dtype])
    # A pooltype without counts never writes any.
    tensors = (x, segment_ids), (out, out[:0] if summed_ids is None else summed_ids)
    nbytes = x.nbytes + segment_ids.nbytes + out.nbytes
    arguments = (*tensors, partials, layout, pooling, neutral)
    if pieces > 1 and _continues_a_segment(segment_ids.ravel(), layout.piece):
        parallel_widened(_segment_pool, tasks, nbytes, *arguments, True)
    parallel_widened(_segment_pool, tasks, nbytes, *arguments, False)


def _continues_a_segment(ids: Array, piece: int) -> bool:
    """Whether any piece holds nothing but more rows of the segment before it."""
    last_ids = np.append(ids[piece - 1 : -1 : piece], ids[-1])
    return bool((last_ids[1:] == last_ids[:-1]).any())


@implements("segment_pool_grad")
def segment_pool_grad(
    x: Array, segment_ids: Array, out: Array, out_grad: Array, x_grad: Array, pooltype: str
) -> None:
    tasks, layout, pooling, _ = _plan(x.shape, pooltype, x.dtype)
    nbytes = x_grad.nbytes + segment_ids.nbytes + out_grad.nbytes
    tensors = (x, segment_ids, out, out_grad), (x_grad,)
    parallel_widened(_segment_pool_grad, tasks, nbytes, *tensors, layout, pooling)
