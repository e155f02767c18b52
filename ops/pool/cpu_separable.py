"""Pooling in two steps, with neighbouring windows side by side in a vector.

First the rows of a window are reduced into one row of a small buffer. Then that row is reduced
across. A tile is as many output rows as fill the buffer, or a strip of one that is too long for it.
"""

from typing import NamedTuple

import numpy as np

from oprun.jit import (
    LANES,
    Const,
    Pointer,
    Work,
    any_lane,
    gather,
    kernel,
    lane_numbers,
    load,
    load_every,
    maximum,
    prefetch,
    splat,
    stack,
    store,
    where,
)
from oprun.jit.threads import Launch
from oprun.tensors import Array

from .cpu_geometry import Geometry, Spans, quotient, span
from .cpu_reductions import ARGMAX, AVERAGE, FIND, MAX, SPREAD, add_compensated, beats

BUFFER = 2048
LONGEST_STRIDE = 8
ROOM = BUFFER + (LONGEST_STRIDE + 1) * LANES
"""The last vector of a row may reach past the buffer's end."""

PLAIN_ADDITIONS = 26
"""With more in a row than this, a sum needs compensation to stay as accurate as a tree."""

TILE = 1024
PREFETCH_AHEAD = 1024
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
    taps: int
    """Cells in the widest window."""
    height: int
    plane_cells: int
    channels: int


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
    keeps_places: int,
    stride: int,
    compensated: int,
) -> bool:
    values, weights = stack(x, ROOM), stack(x, ROOM)
    places, firsts, counts = stack(np.int32, ROOM), stack(np.int32, ROOM), stack(np.int32, ROOM)
    if reduction == MAX:
        neutral = splat(-np.inf, x)
    elif keeps_places:
        neutral = splat(np.nan, x)
    else:
        neutral = splat(0, x)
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
        padding = (left - first_window * stride - width.start) * t.channels if stride else 0
        margin = (padding + LANES - 1) & -LANES

        if strip != prepared:
            prepared = strip
            if stride:
                for at in range(0, t.tile_rows * t.pitch, LANES):
                    store(values, at, neutral)
                    if keeps_places:
                        store(places, at, NOWHERE)
            for at in range(windows * ((reduction == AVERAGE) | (stride == GATHERED))):
                start, stop, counted = span(width, first_window + at)
                for slot in range(at * t.channels, (at + 1) * t.channels):
                    firsts[slot] = slot + (start - left - at) * t.channels
                    counts[slot], weights[slot] = stop - start, 1 / counted
            if stride == GATHERED:
                for at in range(out_size, t.tile_rows * out_size):
                    firsts[at], counts[at] = firsts[at - out_size] + t.pitch, counts[at - out_size]
                    weights[at] = weights[at - out_size]
            if reduction == SPREAD:
                for at in range(size):
                    weights[at] = 1 / span(forward_width, left + quotient(at, t.channels))[2]

        plane = quotient(first_row, t.plane_rows)
        row = first_row - plane * t.plane_rows
        for slot in range(margin, rows * t.pitch, t.pitch):
            cells = x + plane * t.plane_cells
            top, layers, lines = (
                window_rows[3 * row],
                window_rows[3 * row + 1],
                window_rows[3 * row + 2],
            )
            for at in range(0, size, LANES):
                used = lane_numbers() < size - at
                result = neutral
                excess = neutral
                column = left * t.channels + at
                if keeps_places:
                    place = splat(top * row_size, places)
                for layer in range(layers):
                    for line in range(top + layer * t.height, top + layer * t.height + lines):
                        prefetch(cells, line * row_size + column + PREFETCH_AHEAD)
                        value = load(cells, line * row_size + column, used)
                        if reduction == SPREAD:
                            value = value * row_weights[line]
                        if reduction == MAX:
                            result = maximum(result, value)
                        elif keeps_places:
                            better = beats(value, result)
                            place = where(better, line * row_size, place)
                            result = where(better, value, result)
                        elif compensated:
                            result, excess = add_compensated(result, excess, value)
                        else:
                            result = result + value
                if reduction == AVERAGE:
                    result = result * row_weights[row]
                elif reduction == SPREAD:
                    result = result * load(weights, at)
                elif keeps_places:
                    store(places, slot + at, place + lane_numbers() + column, used)
                store(values, slot + at, result, used)
            row += 1
            if row == t.plane_rows:
                plane, row = plane + 1, 0

        # Gathered windows are numbered through the whole tile, so narrow rows waste no lanes.
        runs, run_size = (rows, out_size) if stride else (1, rows * out_size)
        for run in range(runs):
            target = (first_row + run) * out_row_size + first_window * t.channels
            for at in range(0, run_size, LANES):
                used = lane_numbers() < run_size - at
                result = neutral
                excess = neutral
                if keeps_places:
                    place = splat(NOWHERE, places)
                for tap in range(t.taps):
                    if stride:
                        slot = run * t.pitch + margin - padding + at * stride + tap * t.channels
                        value = load_every(values, slot, stride)
                        if keeps_places:
                            candidate = load_every(places, slot, stride)
                    else:
                        slots = load(firsts, at) + tap * t.channels
                        inside = used & (load(counts, at) > tap)
                        value = gather(values, slots, inside, neutral)
                        if keeps_places:
                            candidate = gather(places, slots, inside, NOWHERE)
                    if reduction == MAX:
                        result = maximum(result, value)
                    elif keeps_places:
                        earlier = (candidate < place) & ~beats(result, value)
                        better = beats(value, result) | earlier
                        place = where(better, candidate, place)
                        result = where(better, value, result)
                    elif compensated:
                        result, excess = add_compensated(result, excess, value)
                    else:
                        result = result + value
                if reduction == AVERAGE:
                    result = result * load(weights, at)
                if reduction == FIND:
                    wanted = load(out, target + at, used)
                    if any_lane(used & (wanted < result)):
                        return True
                    place = where(wanted == result, place, -1)
                else:
                    store(out, target + at, result, used)
                if keeps_places:
                    store(mask, target + at, place, used)
    return False


def plan(forward: Geometry, reduction: Const) -> Launch | None:
    """None if the windows do not suit. The launch gives up on finding what is not a maximum."""
    g = forward.inverse() if reduction == SPREAD else forward
    width, channels = g.width, g.channels
    plane_rows = g.depth.windows * g.height.windows
    table_rows = max(plane_rows, g.depth.length * g.height.length)
    if (
        any(axis.has_empty_window for axis in forward.axes)
        or (width.longest + 2) * channels > BUFFER // 2
        or g.plane_cells >= NOWHERE
        or table_rows > max(2**14, g.planes * g.plane_cells // 256)
    ):
        return None

    regular = (
        width.scale == 1
        and width.step <= (LONGEST_STRIDE if channels == 1 else 1)
        and width.extent <= width.length + LANES
        and width.extent * channels <= BUFFER // 4
        and width.windows * channels >= LANES // 3
    )
    taps = width.extent if regular else width.longest

    def pitch_for(windows: int) -> int:
        cells = -(-(windows - 1) * width.step // width.scale) + width.extent
        padded = cells * channels + LANES if regular else min(cells, width.length) * channels
        return -(-padded // LANES) * LANES

    strip_windows = min(width.windows, BUFFER // channels)
    while pitch_for(strip_windows) > BUFFER:
        strip_windows = -(-strip_windows // 2)
    strips, pitch = -(-width.windows // strip_windows), pitch_for(strip_windows)
    tile_rows = 1 if strips > 1 else max(TILE // max(pitch, strip_windows * channels), 1)

    compensated = g.depth.longest * g.height.longest + taps > PLAIN_ADDITIONS
    rows = g.planes * plane_rows
    arguments = (
        Tiles(
            rows,
            plane_rows,
            tile_rows,
            strip_windows,
            pitch,
            taps,
            g.height.length,
            g.plane_cells,
            channels,
        ),
        width,
        forward.width if reduction == SPREAD else None,
        _window_rows(g),
        _row_weights(forward),
        reduction,
        Const(reduction in (ARGMAX, FIND)),
        Const(width.step if regular else GATHERED),
        Const(reduction in (AVERAGE, SPREAD) and compensated),
    )
    return Launch(_pool_tiles, strips * -(-rows // tile_rows), arguments)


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
