"""Pooling in two steps: the rows of a window into one row of a small buffer, then that row across.

Vectors are always whole. What one reads past the end of a row is covered with a neutral value, and
what it writes there is overwritten by the next row. Only at the end of a tile is a store cut short.
"""

import numpy as np

from oprun.core.tensors import DType
from oprun.jit import (
    LANES,
    Const,
    Launch,
    Pointer,
    Work,
    any_lane,
    as_ranks,
    helper,
    kernel,
    stack,
    store,
    with_lanes,
)

from . import tiles
from .across import Results, reduce_across
from .down import Rows, reduce_down
from .geometry import Geometry, Spans, quotient, span
from .reductions import AVERAGE, MAX, SPREAD
from .tiles import GATHERED, NOWHERE, ROOM, Tiles


@kernel
def _pool_tiles(
    work: Work,
    x: Pointer,
    out: Pointer,
    mask: Pointer,
    t: Tiles,
    width: Spans,
    forward_width: Spans,
    offsets: Pointer,
    notes: Pointer,
    reduction: int,
    neutral: float,
    stride: int,
    spacing: int,
    lines: int,
    taps: int,
    unrolled: int,
    down_lanes: int,
    across_lanes: int,
    is_narrow: int,
    channels: int,
) -> bool:
    """Gives up, returning True, on meeting NaN, and on finding what is not a maximum.

    A window has up to so many `lines` and `taps`. With `is_narrow`, one vector holds a row.
    """
    cells = with_lanes(as_ranks(x) if reduction == MAX else x, down_lanes)
    results = with_lanes(as_ranks(out) if reduction == MAX else out, across_lanes)
    values, weights = stack(results, ROOM), stack(results, ROOM)
    places = with_lanes(stack(np.int32, ROOM), across_lanes)
    firsts, counts = stack(places, ROOM), stack(places, ROOM)
    prepared = -1
    for item in work:
        strip = quotient(item, t.per_strip)
        first_window = strip * t.strip_windows
        windows = min(t.strip_windows, width.windows - first_window)
        left, right = span(width, first_window)[0], span(width, first_window + windows - 1)[1]
        padding = 0
        if stride > 0:
            padding = (left * spacing - first_window * stride - t.origin) * channels
        margin = (padding + LANES - 1) & -LANES

        if strip != prepared:
            prepared = strip
            for at in range(0, margin + t.tile_rows * t.pitch, across_lanes):
                store(values, at, neutral)
                if mask is not None:
                    store(places, at, NOWHERE)
            if stride <= 0:
                for at in range(windows):
                    start, stop, _ = span(width, first_window + at)
                    firsts[at], counts[at] = (start - left) * channels, stop - start
            if reduction == AVERAGE:
                _weigh(weights, width, first_window, windows, channels if stride > 0 else 1)
            elif reduction == SPREAD:
                _weigh(weights, forward_width, left, right - left, channels)
            if stride == GATHERED:
                for at in range(windows, t.tile_rows * windows):
                    firsts[at], counts[at] = firsts[at - windows] + t.pitch, counts[at - windows]
                    if reduction == AVERAGE:
                        weights[at] = weights[at - windows]
                store(firsts, t.tile_rows * windows, 0)

        group = quotient(item - strip * t.per_strip, t.per_group)
        first = (item - strip * t.per_strip - group * t.per_group) * t.tile_rows
        row = group * t.group_rows + first
        count = min(t.tile_rows, t.group_rows - first, t.rows - row)
        rows = Rows(first, count, left * channels, (right - left) * channels, t.pitch)
        start = group * t.group_cells + rows.left
        buffer = (values + margin, places + margin, weights, neutral)
        source, tables = cells + start, (offsets, notes)
        furthest = start + offsets[(first + count) * lines - 1] + t.reach
        if unrolled and furthest <= t.cells:
            doubt = reduce_down(
                source, rows, tables, buffer, reduction, spacing, is_narrow, lines, None
            )
        else:
            doubt = reduce_down(
                source,
                rows,
                tables,
                buffer,
                reduction,
                spacing,
                is_narrow,
                t.lines,
                t.cells - start,
            )

        buffer = (values + (margin - padding), places + (margin - padding), weights, neutral)
        tile = Results((row * width.windows + first_window) * channels, count, windows, t.pitch)
        if any_lane(doubt != doubt) or reduce_across(
            buffer,
            (firsts, counts),
            tile,
            results,
            mask,
            cells + furthest,
            reduction,
            stride,
            taps,
            channels,
            is_narrow,
        ):
            return True
    return False


@helper
def _weigh(weights: Pointer, axis: Spans, first: int, windows: int, channels: int) -> None:
    """One over each window's factor of the divisor, once for every channel."""
    previous, weight = 1, 1.0
    for at in range(windows):
        counted = span(axis, first + at)[2]
        if counted != previous:
            previous, weight = counted, 1 / counted
        for channel in range(0, channels, len(weights)):
            store(weights, at * channels + channel, weight)


def plan(
    forward: Geometry, reduction: Const, dtype: DType, *, strided: bool, specialised: bool
) -> Launch | None:
    """None if the windows do not suit."""
    found = tiles.plan(forward, reduction, dtype, strided=strided, specialised=specialised)
    if found is None:
        return None
    items, arguments = found
    mask = () if reduction > MAX else (None,)
    return Launch(_pool_tiles, items, forward.nbytes, *mask, *arguments)
