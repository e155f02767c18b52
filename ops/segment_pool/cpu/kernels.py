"""The segment_pool kernels. Each returns True on meeting ids that are out of order.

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
    any_lane,
    cast,
    count_lanes,
    helper,
    kernel,
    lane_numbers,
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
BROAD = 4 * LANES
"""Wide rows are taken in vectors of this length, for fewer and longer loops."""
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
    return int(count_lanes(matches))


@helper
def _are_in_order(ids: Pointer, row: int, stop: int, rows: int) -> bool:
    """Whether the ids from the one before `row` up to `stop` rise, from 0 to the last of all."""
    row = max(row - 1, 0)
    falls = splat(ids[row] < 0 or ids[stop - 1] > ids[rows - 1], np.bool_)
    for at in range(row + 1, stop, LANES):
        falls |= load(ids, at, stop - at) < load(ids, at - 1, stop - at)
    return not any_lane(falls)


@helper
def _extreme(operation: int, first: Vector, second: Vector) -> Vector:
    return maximum(first, second) if operation == MAXIMUM else minimum(first, second)


@helper
def _combine(operation: int, first: Vector, second: Vector) -> Vector:
    return first + second if operation == ADD else _extreme(operation, first, second)


@helper
def _combine_lanes(operation: int, terms: Vector) -> Any:
    if operation == ADD:
        return total(terms)
    return largest(terms) if operation == MAXIMUM else smallest(terms)


@helper
def _strip(
    operation: int,
    neutral: float,
    x: Pointer,
    size: int,
    pitch: int,
    columns: int,
    ahead: int,
    results: Pointer,
) -> None:
    """Combines, column by column, the rows that lie `pitch` apart in the first `size` elements."""
    broad, every = columns & -BROAD, lane_numbers(BROAD) >= 0
    for i in range(0, broad, BROAD):
        if operation == ADD:
            sums = splat(neutral, neutral, BROAD)
            for at in range(i, size, pitch):
                prefetch(x, at + ahead, BROAD)
                sums += load(x, at, every)
            store(results, i, sums)
        else:
            extremes = splat(neutral, x, BROAD)
            for at in range(i, size, pitch):
                prefetch(x, at + ahead, BROAD)
                extremes = _extreme(operation, load(x, at, every), extremes)
            store(results, i, extremes)
    for i in range(broad, columns, LANES):
        result = splat(neutral, neutral)
        for at in range(i, size, pitch):
            prefetch(x, at + ahead)
            terms = load(x, at, min(columns - i, size - at), neutral)
            result = _combine(operation, result, cast(terms, neutral))
        store(results, i, result)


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
    room = stack(totals, PANEL)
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
        latest = partials + row // piece * width if is_partial else room
        if not is_partial:
            size, pitch = (stop - row - 1) * width + columns, stacked * width
            _strip(operation, neutral, x + row * width, size, pitch, stacked * columns, ahead, room)
        for i in range(0, columns, LANES):
            lanes = columns - i if is_partial else LANES
            _absorb(operation, totals, i, load(latest, i, lanes, neutral))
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
) -> bool:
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
        if not _are_in_order(ids, row, last, rows):
            return True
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
            if row - start == STRIP or fills_partials:
                limit = last if fills_partials else rows
                panel, sums = x + left, partials + left
                row = _pool_long_segment(
                    panel, ids, sums, totals, layout, operation, neutral, start, limit, columns
                )
            elif width == 1:
                terms = cast(load(x, start, lane_numbers() < row - start, neutral), totals)
                prefetch(x, start + ahead)
                prefetch(ids, start + piece, LANES)
                pooled = _combine_lanes(operation, terms)
                if averages:
                    pooled = divide(wrap(pooled, lowest, highest), row - start)
                    counts[segment] = row - start
                out[segment] = pooled
                continue
            else:
                corner, size = x + (start * width + left), (row - start - 1) * width + columns
                _strip(operation, neutral, corner, size, width, columns, ahead, totals)
            for i in range(0, columns, LANES):
                result, lanes, column = load(totals, i), columns - i, left + i
                if fills_partials:
                    store(partials, start // piece * width + column, result, lanes)
                    continue
                if averages:
                    result = divide(wrap(result, lowest, highest), row - start)
                prefetch(out, (segment + 2) * width + column)
                store(out, segment * width + column, result, lanes)
            if averages and not fills_partials:
                counts[segment] = row - start
    return False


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
) -> bool:
    rows, width, piece, panels, _, ahead = layout
    selects = pooling.operation != ADD
    for task in work:
        row, left = task // panels * piece, task % panels * PANEL
        last, columns = min(row + piece, rows), min(width - left, PANEL)
        if not _are_in_order(ids, row, last, rows):
            return True
        previous, count = -1, 0
        while row < last:
            segment = ids[row]
            strip = _rows_with_id(ids, segment, row, last)
            if pooling.averages and segment != previous:
                count = strip
                if previous < 0 or strip == STRIP or row + strip == last:
                    end = _first_row_from(ids, rows, segment + 1)
                    # Ids that are out of order in another piece can hide the segment from a search.
                    count = max(end - _first_row_from(ids, rows, segment), 1)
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
    return False
