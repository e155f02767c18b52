"""The segment_pool kernels.

Work is shared out as pieces of rows and panels of columns. A segment belongs to the piece in which
it starts; pieces that lie wholly inside a long one are reduced beforehand, on all threads. Rows
are combined a strip at a time in registers, and strips are added without loss.
"""

from typing import Any, NamedTuple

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
    corrected,
    divide,
    smallest,
    two_sum,
    wrap,
)

STRIP = LANES
"""Vectors that are added one after the other; few enough that float64 stays accurate."""
PANEL = 1024
PANEL_AND_LOSSES = 2 * PANEL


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
def _combine_lanes(operation: int, terms: Vector) -> Any:
    if operation == ADD:
        return total(terms)
    return largest(terms) if operation == MAXIMUM else smallest(terms)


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


@helper
def _pool_long_segment(
    x: Pointer,
    ids: Pointer,
    partials: Pointer,
    totals: Pointer,
    layout: Layout,
    operation: int,
    neutral: float,
    row: int,
    limit: int,
    columns: int,
) -> int:
    """Leaves the result in `totals`, and returns the row after the segment, or else `limit`."""
    _, width, piece, _, stacked, ahead = layout
    segment, border = ids[row], min((row // piece + 1) * piece, limit)
    for i in range(0, columns, LANES):
        store(totals, i, neutral)
        store(totals, PANEL + i, 0)
    while row < limit and ids[row] == segment:
        stop, is_partial = min(row + STRIP * stacked, border), False
        if row == border:
            border = min(border + piece, limit)
            is_partial = ids[border - 1] == segment
            stop = border if is_partial else min(row + STRIP * stacked, border)
        prefetch(ids, stop - 1 + 4 * STRIP * stacked)
        if ids[stop - 1] != segment:
            stop = row + _rows_with_id(ids, segment, row, stop)
        for i in range(0, columns, LANES):
            if is_partial:
                terms = load(partials, row // piece * width + i, columns - i, neutral)
            else:
                size, lanes = (stop - row - 1) * width + columns - i, stacked * columns - i
                corner = x + (row * width + i)
                terms = _strip(operation, neutral, corner, size, stacked * width, lanes, ahead)
            _absorb(operation, totals, i, terms)
        row = stop
    for i in range(0, columns, LANES):
        result = corrected(load(totals, i), load(totals, PANEL + i))
        store(totals, i, result)
        for other in range(1, stacked):
            result = _combine(operation, result, load(totals, other * width, width))
        store(totals, i, result)
    return row


@kernel
def segment_pool(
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
    rows, width, piece, panels, _, ahead = layout
    operation, averages, lowest, highest = pooling
    totals = stack(partials, PANEL_AND_LOSSES)
    for task in work:
        row, left = task // panels * piece, task % panels * PANEL
        last, columns = min(row + piece, rows), min(width - left, PANEL)
        previous = ids[row - 1] if row else -1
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
            is_long = row - start == STRIP or fills_partials
            if is_long:
                limit = last if fills_partials else rows
                panel, sums = x + left, partials + left
                row = _pool_long_segment(
                    panel, ids, sums, totals, layout, operation, neutral, start, limit, columns
                )
            for i in range(0, columns, LANES):
                lanes, column = columns - i, left + i
                if is_long:
                    result = load(totals, i)
                elif width == 1:
                    terms = cast(load(x, start, row - start, neutral), totals)
                    result = splat(_combine_lanes(operation, terms), totals)
                else:
                    corner, size = x + (start * width + column), (row - start) * width - column
                    result = _strip(operation, neutral, corner, size, width, lanes, ahead)
                if fills_partials:
                    store(partials, start // piece * width + column, result, lanes)
                    continue
                if averages:
                    result = divide(wrap(result, lowest, highest), row - start)
                prefetch(out, (segment + 2) * width + column)
                store(out, segment * width + column, result, lanes)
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
def segment_pool_grad(
    work: Work,
    out_grad: Pointer,
    ids: Pointer,
    x: Pointer,
    out: Pointer,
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
