"""The kernels of segment_pool.

A strip of rows is combined in registers, and the strips of a long segment are added without loss.
A segment that crosses the border of a piece leaves a fragment in each, and those are joined last.
"""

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
    lane_numbers,
    load,
    prefetch,
    splat,
    stack,
    store,
    where,
    with_lanes,
)
from oprun.jit.reductions import ADD, combine, corrected, divide, fold_rows, two_sum, wrap

from .borders import PANEL, ROOM_FOR_STARTS, Layout, count_rows, find_starts

STRIP = 16
"""Vectors that are added one after the other; few enough to stay within a tree's error."""
PANEL_AND_LOSSES = 2 * PANEL
HEAD, TAIL, FRAGMENTS = range(3)
"""The fragments of a piece: of a segment that began before it, and of one that goes on after it."""


class Pooling(NamedTuple):
    averages: bool
    lowest: int
    highest: int
    doubts: bool
    """Whether a sum that is not finite may have overflowed where a wider one would not."""


@helper
def _strip(
    operation: int,
    neutral: Vector,
    x: Pointer,
    size: int,
    readable: int,
    layout: Layout,
    narrow: int,
) -> Vector:
    """Combines the rows in the first `size` elements. Rows of a `narrow` width share a vector."""
    result = neutral
    pitch = len(x) // narrow * narrow if narrow else layout.width
    for at in range(0, size, pitch):
        prefetch(x, at + layout.ahead, len(x))
        terms = cast(load(x, at, readable - at), neutral)
        if narrow:
            terms = where(lane_numbers(x) < size - at, terms, neutral)
        result = combine(operation, terms, result)
    return fold_rows(operation, result, narrow, neutral)


@helper
def _clear(totals: Pointer, columns: int, neutral: float) -> None:
    for i in range(0, columns, len(totals)):
        store(totals, i, neutral)
        store(totals, PANEL + i, 0)


@helper
def _absorb(operation: int, totals: Pointer, terms: Vector) -> None:
    """`totals` goes on with what its additions have lost."""
    if operation == ADD:
        result, loss = two_sum(load(totals, 0), terms)
        store(totals, PANEL, load(totals, PANEL) + loss)
    else:
        result = combine(operation, terms, load(totals, 0))
    store(totals, 0, result)


@helper
def _finished(total: Vector, count: int, pooling: Pooling) -> Vector:
    if pooling.averages:
        return divide(wrap(total, pooling.lowest, pooling.highest), count)
    return total


@kernel
def pool_pieces(
    work: Work,
    x: Pointer,
    ids: Pointer,
    out: Pointer,
    counts: Pointer,
    fragments: Pointer,
    layout: Layout,
    pooling: Pooling,
    neutral: float,
    operation: int,
    lanes: int,
    narrow: int,
    folded: int,
) -> bool:
    """Strips are combined in the type of `neutral`. Returns True on bad ids, or if in doubt.

    Vectors have so many `lanes`, and so many once their `narrow` rows are `folded`. One that
    reaches past its row of `out` is overwritten by the next.
    """
    rows, piece = layout.rows, layout.piece
    width, panels = (narrow, 1) if narrow else (layout.width, layout.panels)
    starts = stack(np.int64, ROOM_FOR_STARTS)
    totals = stack(with_lanes(fragments, folded), PANEL_AND_LOSSES)
    neutrals = cast(splat(neutral, with_lanes(fragments, lanes)), neutral)
    doubt = cast(splat(0, totals), neutral)
    strip_rows = STRIP * (lanes // narrow if narrow else 1)
    for task in work:
        number = task // panels
        first, left = number * piece, task % panels * PANEL
        stop, columns = min(first + piece, rows), min(width - left, PANEL)
        segments = find_starts(ids, first, stop, rows, starts)
        if not segments:
            return True
        previous = np.int64(ids[first - 1]) if first else -1
        head = first if ids[first] == previous else -1
        tail = stop if stop < rows and ids[stop] == ids[stop - 1] else -1
        end = ids[stop - 1] * width + left + columns

        for at in range(segments):
            start, count, segment = (
                starts[at],
                starts[at + 1] - starts[at],
                np.int64(ids[starts[at]]),
            )
            for empty in range(previous + 1, segment):
                for i in range(0, columns, LANES):
                    store(out, empty * width + left + i, 0, columns - i)
                if pooling.averages:
                    counts[empty] = 0
            previous, target = segment, segment * width + left
            cells, readable = (
                with_lanes(x, lanes) + (start * width + left),
                (rows - start) * width - left,
            )
            is_whole = start != head and start + count != tail
            if pooling.averages and is_whole:
                counts[segment] = count
            if count <= strip_rows and is_whole:
                writable = end - target if panels == 1 else columns
                for i in range(0, 1 if narrow else columns, lanes):
                    result = _strip(
                        operation, neutrals, cells + i, count * width, readable - i, layout, narrow
                    )
                    if operation == ADD:
                        doubt += result - result
                    prefetch(out, target + i + 2 * max(width, LANES), folded)
                    store(out, target + i, _finished(result, count, pooling), writable - i)
                continue

            _clear(totals, columns, neutral)
            for row in range(0, count, strip_rows):
                size = min(count - row, strip_rows) * width
                for i in range(0, columns, lanes):
                    corner = row * width + i
                    result = _strip(
                        operation, neutrals, cells + corner, size, readable - corner, layout, narrow
                    )
                    if operation == ADD:
                        doubt += result - result
                    _absorb(operation, totals + i, cast(result, totals))
            fragment = (number * FRAGMENTS + (HEAD if start == head else TAIL)) * width + left
            for i in range(0, columns, LANES):
                sums = with_lanes(totals, LANES)
                total = corrected(load(sums, i), load(sums, PANEL + i))
                if is_whole:
                    store(out, target + i, _finished(total, count, pooling), columns - i)
                else:
                    store(fragments, fragment + i, total, columns - i)
    return pooling.doubts and any_lane(doubt != doubt)


@kernel
def join_fragments(
    work: Work,
    ids: Pointer,
    fragments: Pointer,
    out: Pointer,
    counts: Pointer,
    layout: Layout,
    pooling: Pooling,
    neutral: float,
    operation: int,
) -> None:
    """Each task finishes the segment that starts in its piece and goes on after it, if any does."""
    rows, width, piece, panels, _ = layout
    totals = stack(fragments, PANEL_AND_LOSSES)
    for task in work:
        number, left = task // panels, task % panels * PANEL
        first, stop, columns = number * piece, (number + 1) * piece, min(width - left, PANEL)
        if stop >= rows or ids[stop] != ids[stop - 1] or (first and ids[first - 1] == ids[stop]):
            continue
        segment, fragment = ids[stop], number * FRAGMENTS + TAIL
        _clear(totals, columns, neutral)
        while True:
            for i in range(0, columns, LANES):
                _absorb(
                    operation, totals + i, load(fragments, fragment * width + left + i, columns - i)
                )
            number += 1
            if number * piece >= rows or ids[number * piece] != segment:
                break
            fragment = number * FRAGMENTS + HEAD
        count = (
            count_rows(ids, first, min(number * piece, rows), segment) if pooling.averages else 1
        )
        if pooling.averages:
            counts[segment] = count
        for i in range(0, columns, LANES):
            total = corrected(load(totals, i), load(totals, PANEL + i))
            store(out, segment * width + left + i, _finished(total, count, pooling), columns - i)
