"""Pooling in two steps: the rows of a window into one row of a small buffer, then that row across.

Vectors are always whole. What one reads past the end of a row is covered with a neutral value, and
what it writes there is overwritten by the next row. Only at the end of a tile is a store cut short.
"""

from typing import NamedTuple

import numpy as np

from oprun.core.tensors import DType
from oprun.jit import (
    LANES,
    Const,
    Launch,
    Pointer,
    Vector,
    Work,
    any_lane,
    as_ranks,
    gather,
    helper,
    kernel,
    lane_numbers,
    load,
    load_every,
    multiply_add,
    prefetch,
    splat,
    stack,
    store,
    store_every,
    where,
    with_lanes,
)

from . import tiles
from .geometry import Geometry, Spans, quotient, span
from .reductions import ARGMAX, AVERAGE, FIND, MAX, PLAIN_TERMS, SPREAD, add, empty_sum, value_of
from .tiles import BY_WINDOW, GATHERED, NOWHERE, ROOM, Tiles

READ_AHEAD = 1024
WRITE_AHEAD = 256


class Rows(NamedTuple):
    """Output rows that follow each other in the tables, and their part of the input."""

    first: int
    count: int
    left: int
    size: int
    pitch: int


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
        room = (values + margin, places + margin, weights, neutral)
        tables, readable = (offsets, notes), t.cells - start
        furthest = offsets[(first + count) * lines - 1] + t.reach
        if unrolled and furthest <= readable:
            doubt = _down(
                cells + start, rows, tables, room, reduction, spacing, lines, is_narrow, None
            )
        else:
            doubt = _down(
                cells + start, rows, tables, room, reduction, spacing, t.lines, is_narrow, readable
            )
        if any_lane(doubt != doubt):
            return True

        # A run is a row, but the channels of a window if `BY_WINDOW`, and the tile if `GATHERED`.
        run = windows * channels
        target = (row * width.windows + first_window) * channels
        end = target + count * run
        if stride <= 0:
            run = channels if stride == BY_WINDOW else count * run
        slot, window = margin - padding, 0
        # Windows of a few channels that lie apart take a vector each.
        done = channels if stride > 1 and channels > 1 else across_lanes
        soon = cells + (start + furthest)
        while target < end:
            for at in range(0, 1 if is_narrow else run, done):
                prefetch(out, target + at + WRITE_AHEAD, across_lanes)
                for _ in range(max(stride, 1)):
                    prefetch(soon, 0, across_lanes)
                    soon += done
                result, place = splat(neutral, values), splat(NOWHERE, places)
                terms = empty_sum(splat(0, values))
                for tap in range(taps):
                    if stride == BY_WINDOW and tap == counts[window]:
                        break
                    if stride == GATHERED:
                        inside = load(counts, at) > tap
                        value = where(inside, gather(values + tap, firsts + at), neutral)
                        if mask is not None:
                            candidate = where(inside, gather(places + tap, firsts + at), NOWHERE)
                    elif stride > 1 and channels == 1:
                        value = load_every(values, slot + at * stride, tap, stride)
                        if mask is not None:
                            candidate = load_every(places, slot + at * stride, tap, stride)
                    else:
                        cell = slot + at * max(stride, 1) + tap * channels
                        if stride == BY_WINDOW:
                            cell += firsts[window]
                        value = load(values, cell)
                        if mask is not None:
                            candidate = load(places, cell)
                    if reduction == AVERAGE or reduction == SPREAD:
                        if taps > PLAIN_TERMS:
                            terms = add(terms, value)
                        result += value
                        continue
                    if mask is not None:
                        better = (value > result) | ((value == result) & (candidate < place))
                        place = where(better, candidate, place) if tap else candidate
                    result = where(value > result, value, result) if tap else value
                if (reduction == AVERAGE or reduction == SPREAD) and taps > PLAIN_TERMS:
                    result = value_of(terms)
                if reduction == AVERAGE and stride == BY_WINDOW:
                    result *= weights[window]
                elif reduction == AVERAGE:
                    result *= load(weights, at)
                if reduction == FIND:
                    wanted = load(results, target + at, end - target - at)
                    if any_lane((lane_numbers(places) < min(run - at, done)) & (wanted < result)):
                        return True
                    place = where(wanted == result, place, -1)
                else:
                    store(results, target + at, result, end - target - at)
                if mask is not None:
                    prefetch(mask, target + at + WRITE_AHEAD, across_lanes)
                    store(mask, target + at, place, end - target - at)
            target += run
            window += 1
            if stride != BY_WINDOW or window == windows:
                slot, window = slot + t.pitch, 0
    return False


@helper
def _down(
    cells: Pointer,
    rows: Rows,
    tables: tuple[Pointer, Pointer],
    room: tuple[Pointer, Pointer, Pointer, float],
    reduction: int,
    spacing: int,
    lines: int,
    is_narrow: int,
    readable: int | None,
) -> Vector:
    """Reduces the lines of each row into the buffer. Returns NaN in some lane if it has met one."""
    (offsets, notes), (values, places, weights, neutral) = tables, room
    doubt = ones = splat(1, cells)
    zeros = splat(0, cells) * -1
    numbers = lane_numbers(cells)
    slot = 0
    for entry in range(rows.first * lines, (rows.first + rows.count) * lines, lines):
        for at in range(0, 1 if is_narrow else rows.size, len(cells)):
            result, terms, place, seen = zeros, empty_sum(splat(0, cells)), numbers, ones
            for line in range(lines):
                cell = offsets[entry + line] + at
                if readable is None:
                    if line == lines - 1:
                        prefetch(cells, cell + READ_AHEAD, len(cells))
                    value = load(cells, cell)
                else:
                    value = load(cells, cell, readable - cell)
                if reduction == AVERAGE or reduction == SPREAD:
                    if lines > PLAIN_TERMS:
                        terms = add(terms, value * notes[entry + line])
                    result = multiply_add(value, notes[entry + line], result)
                    continue
                # A sum of squares is NaN only if a term is, and costs less than a test of each.
                seen = multiply_add(value, value, seen)
                better = value > result
                if reduction != MAX:
                    here = splat(notes[entry + line], numbers)
                    place = where(better, here, place) if line else here
                result = where(better, value, result) if line else value
            if reduction == AVERAGE or reduction == SPREAD:
                if lines > PLAIN_TERMS:
                    result = value_of(terms)
                doubt = multiply_add(result, result, doubt)
            else:
                doubt += seen
            if reduction == ARGMAX or reduction == FIND:
                store(places, slot + at, place + numbers + (rows.left + at))
            if reduction == SPREAD:
                result *= load(with_lanes(weights, len(cells)), at)
            store_every(values, slot + at * spacing, result, spacing)
        store_every(values, slot + rows.size * spacing, splat(neutral, cells), spacing)
        if reduction == ARGMAX or reduction == FIND:
            store(places, slot + rows.size, splat(NOWHERE, numbers))
        slot += rows.pitch
    return doubt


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
    mask = () if reduction in (ARGMAX, FIND) else (None,)
    return Launch(_pool_tiles, items, forward.nbytes, *mask, *arguments)
