"""Pooling in two steps, with neighbouring windows side by side in a vector.

First the rows of a window are reduced into one row of a small buffer. Then that row is reduced
across. A tile is as many output rows as fill the buffer, or a strip of one that is too long for it.
"""

from typing import NamedTuple, TypeAlias

import numpy as np

from oprun.core.tensors import Array, ceil_div
from oprun.jit import (
    LANES,
    Const,
    Launch,
    Pointer,
    Vector,
    Work,
    any_lane,
    gather,
    helper,
    kernel,
    lane_numbers,
    load,
    load_every,
    maximum,
    prefetch,
    splat,
    stack,
    store,
    store_every,
    where,
)

from .geometry import Geometry, Spans, quotient, span
from .reductions import AVERAGE, FIND, MAX, SPREAD, absent_mask, add, beats, empty_sum, value_of

BUFFER = 2048
LONGEST_STRIDE = 8
ROOM = BUFFER + (LONGEST_STRIDE + 1) * LANES
"""The last vector of a row may reach past the buffer's end."""

TILE = 1024
PREFETCH_AHEAD = 1024
WRITE_AHEAD = 256
LONGEST_UNROLLED = 4
GATHERED = 0
"""In place of a stride, when windows are irregular or rows are narrow."""
NOWHERE = 2**31 - 1


class Tiles(NamedTuple):
    rows: int
    """Output rows in the whole tensor."""
    plane_rows: int
    tile_rows: int
    strip_windows: int
    pitch: int
    """From one row of the buffer to the next."""
    origin: int
    """Where the first window starts, in a row whose cells are `spacing` apart."""
    height: int
    plane_cells: int
    channels: int


class Rows(NamedTuple):
    """The input of one output row: `size` cells from `left` on, in the rows from `top` on."""

    top: int
    left: int
    size: int
    row_size: int
    height: int


Room: TypeAlias = tuple[Pointer, Pointer, Pointer, Pointer]
"""A row of the buffer, where its values came from, and the weights of columns and of rows."""


@kernel
def _pool_tiles(
    work: Work,
    x: Pointer,
    out: Pointer,
    mask: Pointer,
    t: Tiles,
    width: Spans,
    forward_width: Spans,
    window_rows: Pointer,
    row_weights: Pointer,
    reduction: int,
    stride: int,
    spacing: int,
    layers: int,
    lines: int,
    taps: int,
    unrolled: int,
) -> bool:
    """`layers`, `lines` and `taps` are the most that a window has in depth, height and width.
    With `unrolled`, the first two are constants.

    With a `stride`, buffer rows are padded with a neutral value, so edges need no special care.
    Without one, `firsts` and `counts` say where each window lies in the buffer.
    """
    values, weights = stack(x, ROOM), stack(x, ROOM)
    places, firsts, counts = stack(np.int32, ROOM), stack(np.int32, ROOM), stack(np.int32, ROOM)
    neutral = splat(-np.inf if reduction == MAX else 0.0 if mask is None else np.nan, x)
    row_size, out_row_size = width.length * t.channels, width.windows * t.channels
    tiles = quotient(t.rows + t.tile_rows - 1, t.tile_rows)
    prepared = -1
    for item in work:
        strip = quotient(item, tiles)
        first_row = (item - strip * tiles) * t.tile_rows
        rows = min(t.tile_rows, t.rows - first_row)
        first_window = strip * t.strip_windows
        windows = min(t.strip_windows, width.windows - first_window)
        left, right = span(width, first_window)[0], span(width, first_window + windows - 1)[1]
        size, out_size = (right - left) * t.channels, windows * t.channels
        padding = (left * spacing - first_window * stride - t.origin) * t.channels if stride else 0
        margin = (padding + LANES - 1) & -LANES

        if strip != prepared:
            prepared = strip
            if stride == GATHERED:
                for at in range(windows):
                    start, stop, _ = span(width, first_window + at)
                    for slot in range(at * t.channels, (at + 1) * t.channels):
                        firsts[slot] = slot + (start - left - at) * t.channels
                        counts[slot] = stop - start
                for at in range(out_size, t.tile_rows * out_size):
                    firsts[at], counts[at] = firsts[at - out_size] + t.pitch, counts[at - out_size]
            else:
                for at in range(0, t.tile_rows * t.pitch, LANES):
                    store(values, at, neutral)
                    if mask is not None:
                        store(places, at, NOWHERE)
            if reduction == AVERAGE:
                _weigh(weights, width, first_window, windows, t.channels)
                for at in range(out_size, t.tile_rows * out_size):
                    weights[at] = weights[at - out_size]
            elif reduction == SPREAD:
                _weigh(weights, forward_width, left, right - left, t.channels)

        plane = quotient(first_row, t.plane_rows)
        cells, row = x + plane * t.plane_cells, first_row - plane * t.plane_rows
        target = first_row * out_row_size + first_window * t.channels
        # A turn reduces one row down and the one before it across, so that no write is awaited.
        for turn in range(rows + 1):
            if turn < rows:
                source = Rows(window_rows[3 * row], left * t.channels, size, row_size, t.height)
                deep, high = window_rows[3 * row + 1], window_rows[3 * row + 2]
                slot, own = margin + turn * t.pitch, row if reduction == AVERAGE else 0
                room = (values + slot, places + slot, weights, row_weights + own)
                if unrolled and deep == layers and high == lines:
                    _down(cells, source, room, neutral, reduction, spacing, layers, lines)
                else:
                    _down(cells, source, room, neutral, reduction, spacing, deep, high)
                row += 1
                if row == t.plane_rows:
                    cells, row = cells + t.plane_cells, 0
            # Gathered windows are numbered through the tile, so narrow rows waste no lanes.
            if turn < (1 if stride else rows):
                continue
            run_size = out_size if stride else rows * out_size
            start = (turn - 1) * t.pitch + margin - padding
            for at in range(0, run_size, LANES):
                prefetch(out, target + at + WRITE_AHEAD)
                used = lane_numbers() < run_size - at
                result, terms, place = neutral, empty_sum(neutral), splat(NOWHERE, places)
                for tap in range(taps):
                    if stride == GATHERED:
                        slots = load(firsts, at) + tap * t.channels
                        inside = used & (load(counts, at) > tap)
                        value = gather(values, slots, inside, neutral)
                        if mask is not None:
                            candidate = gather(places, slots, inside, NOWHERE)
                    else:
                        slot = start + at * stride + tap * t.channels
                        value = load_every(values, slot, stride)
                        if mask is not None:
                            candidate = load_every(places, slot, stride)
                    if reduction == MAX:
                        result = maximum(value, result) if tap else value
                    elif mask is None:
                        terms = add(terms, value)
                    else:
                        earlier = (candidate < place) & ~beats(result, value)
                        better = beats(value, result) | earlier
                        place = where(better, candidate, place)
                        result = where(better, value, result)
                if reduction == AVERAGE:
                    result = value_of(terms) * load(weights, at)
                elif reduction == SPREAD:
                    result = value_of(terms)
                if reduction == FIND:
                    wanted = load(out, target + at, used)
                    if any_lane(used & (wanted < result)):  # Only a search can find that.
                        return True
                    place = where(wanted == result, place, -1)
                else:
                    store(out, target + at, result, used)
                if mask is not None:
                    prefetch(mask, target + at + WRITE_AHEAD)
                    store(mask, target + at, place, used)
            target += out_row_size
    return False


@helper
def _down(
    cells: Pointer,
    rows: Rows,
    room: Room,
    neutral: Vector,
    reduction: int,
    spacing: int,
    layers: int,
    lines: int,
) -> None:
    """Reduces so many `layers` of so many `lines` into one row of the buffer."""
    top, left, size, row_size, height = rows
    values, places, weights, row_weights = room
    cells += top * row_size + left
    for at in range(0, size, LANES):
        used = numbers = lane_numbers() < size - at
        result, terms, place = neutral, empty_sum(neutral), splat(0, places)
        for layer in range(layers):
            peak = neutral  # A maximum for each layer, so that they need not wait for each other.
            for tap in range(lines):
                line = layer * height + tap
                prefetch(cells, line * row_size + at + PREFETCH_AHEAD)
                value = load(cells, line * row_size + at, used)
                if reduction == MAX:
                    peak = where(value > peak, value, peak) if tap else value
                    numbers &= value == value
                elif reduction == AVERAGE:
                    terms = add(terms, value)
                elif reduction == SPREAD:
                    terms = add(terms, value * row_weights[top + line])
                else:
                    better = beats(value, result)
                    place = where(better, line * row_size, place)
                    result = where(better, value, result)
            if reduction == MAX:
                result = where(peak > result, peak, result) if layer else peak
        if reduction == MAX:
            result = where(numbers, result, np.nan)
        elif reduction == AVERAGE:
            result = value_of(terms) * row_weights[0]
        elif reduction == SPREAD:
            result = value_of(terms) * load(weights, at, used)
        else:
            place += lane_numbers() + (top * row_size + left + at)
            store(places, at, where(used, place, NOWHERE))
        store_every(values, at * spacing, where(used, result, neutral), spacing)


@helper
def _weigh(weights: Pointer, axis: Spans, first: int, windows: int, channels: int) -> None:
    """One over each window's factor of the divisor, once for every channel."""
    previous, weight = 1, 1.0
    for at in range(windows):
        counted = span(axis, first + at)[2]
        if counted != previous:
            previous, weight = counted, 1 / counted
        store(weights, at * channels, weight)


def plan(forward: Geometry, reduction: Const, *, specialised: bool) -> Launch | None:
    """None if the windows do not suit. The launch gives up on finding what is not a maximum."""
    g = forward.inverse() if reduction == SPREAD else forward
    width, channels, slide = g.width, g.channels, forward.width
    plane_rows = g.depth.windows * g.height.windows
    table_rows = max(plane_rows, g.depth.length * g.height.length)
    if (
        any(axis.has_empty_window for axis in forward.axes)
        or channels >= LANES
        or (width.longest + 2) * channels > BUFFER // 2
        or g.plane_cells >= NOWHERE
        or table_rows > max(2**14, g.planes * g.plane_cells // 256)
    ):
        return None

    if not (
        specialised
        and slide.scale == 1
        and slide.step <= (LONGEST_STRIDE if channels == 1 else 1)
        and slide.extent <= min(slide.length + LANES, BUFFER // 4 // channels)
        and width.windows * channels >= LANES // 3
    ):
        stride, spacing, origin, taps = GATHERED, 1, 0, width.longest
    elif reduction == SPREAD:
        # With zeros between its cells, the gradient is pooled like any row.
        stride, spacing, origin, taps = 1, slide.step, 1 - slide.stop, slide.extent
    else:
        stride, spacing, origin, taps = slide.step, 1, slide.start, slide.extent

    def pitch_for(windows: int) -> int:
        if stride == GATHERED:
            cells = ceil_div((windows - 1) * width.step, width.scale) + width.extent
            return ceil_div(min(cells, width.length) * channels, LANES) * LANES
        return ceil_div(((windows - 1) * stride + taps) * channels, LANES) * LANES + LANES

    strip_windows = min(width.windows, BUFFER // channels)
    while pitch_for(strip_windows) > BUFFER:
        strip_windows = ceil_div(strip_windows, 2)
    strips, pitch = ceil_div(width.windows, strip_windows), pitch_for(strip_windows)
    tile_rows = 1 if strips > 1 else max(TILE // max(pitch, strip_windows * channels), 1)
    rows = g.planes * plane_rows
    loops = (g.depth.longest, g.height.longest, taps)
    return Launch(
        _pool_tiles,
        strips * ceil_div(rows, tile_rows),
        g.nbytes,
        *absent_mask(reduction),
        Tiles(
            rows,
            plane_rows,
            tile_rows,
            strip_windows,
            pitch,
            origin,
            g.height.length,
            g.plane_cells,
            channels,
        ),
        width,
        slide if reduction == SPREAD else None,
        _window_rows(g),
        _row_weights(forward),
        reduction,
        Const(stride),
        Const(spacing),
        *(Const(n) if specialised and n <= LONGEST_UNROLLED else n for n in loops),
        Const(specialised and max(loops[:2]) <= LONGEST_UNROLLED),
    )


def _edges(axis: Spans, low: int, high: int) -> tuple[Array, Array]:
    """Where each window starts within these limits, and how many cells it has there."""
    steps = np.arange(axis.windows) * axis.step
    start, stop = (
        ((steps + edge) // axis.scale).clip(low, high) for edge in (axis.start, axis.stop)
    )
    return start, stop - start


def _window_rows(g: Geometry) -> Array:
    """For each output row of a plane: its first input row, its layers, and its rows in each."""
    (front, layers), (top, lines) = (_edges(axis, 0, axis.length) for axis in g.axes[:2])
    columns = np.broadcast_arrays(front[:, None] * g.height.length + top, layers[:, None], lines)
    return np.stack(columns, axis=-1)


def _row_weights(g: Geometry) -> Array:
    layers, lines = (_edges(axis, axis.low, axis.high)[1] for axis in g.axes[:2])
    return np.asarray(1 / np.outer(layers, lines))
