"""Pooling one window at a time, with channels side by side in a vector.

It takes any call. It is the fast way for channels-last data, and the plain way for the rest.
"""

import math

import numpy as np

from oprun.jit import (
    LANES,
    Const,
    Pointer,
    Work,
    cast,
    kernel,
    lane_numbers,
    load,
    maximum,
    splat,
    store,
    where,
)
from oprun.jit.threads import Launch

from .cpu_geometry import Geometry, quotient, span
from .cpu_reductions import (
    ARGMAX,
    AVERAGE,
    EMPTY_WINDOW_MAX,
    FIND,
    MAX,
    SPREAD,
    add_compensated,
    beats,
)

CELLS_PER_PIECE = 16384
"""A long row of windows is shared out in pieces that read about so many cells."""


@kernel
def _pool_windows(
    work: Work,
    x: Pointer,
    out: Pointer,
    mask: Pointer,
    g: Geometry,
    forward: Geometry,
    piece_size: int,
    reduction: int,
    lanes: int,
) -> None:
    blocks = quotient(g.channels + lanes - 1, lanes)
    pieces = quotient(g.width.windows * blocks + piece_size - 1, piece_size)
    row_size = g.width.length * g.channels
    for item in work:
        row = quotient(item, pieces)
        layer = quotient(row, g.height.windows)
        plane = quotient(layer, g.depth.windows)
        cells = x + plane * g.depth.length * g.height.length * row_size
        front, back, depth = span(g.depth, layer - plane * g.depth.windows)
        top, bottom, height = span(g.height, row - layer * g.height.windows)
        done = (item - row * pieces) * piece_size
        column = quotient(done, blocks)
        channel = (done - column * blocks) * lanes
        for _ in range(min(piece_size, g.width.windows * blocks - done)):
            left, right, width = span(g.width, column)
            at = (row * g.width.windows + column) * g.channels + channel
            used = lane_numbers(lanes) < min(g.channels - channel, lanes)
            is_empty = (front >= back) | (top >= bottom) | (left >= right)

            if reduction == MAX:
                result = splat(where(is_empty, EMPTY_WINDOW_MAX, -np.inf), x, lanes)
            elif reduction == ARGMAX:
                result = splat(where(is_empty, EMPTY_WINDOW_MAX, np.nan), x, lanes)
                corner = (front * g.height.length + top) * row_size + left * g.channels + channel
                place = splat(where(is_empty, -1, corner), mask, lanes)
            elif reduction == FIND:
                wanted, place = load(out, at, used), splat(-1, mask, lanes)
            else:
                result = excess = splat(0, x, lanes)

            for d in range(front, back):
                for h in range(top, bottom):
                    start = (d * g.height.length + h) * row_size + channel
                    if reduction == SPREAD:
                        area = float(span(forward.depth, d)[2] * span(forward.height, h)[2])
                    for w in range(left, right):
                        cell = start + w * g.channels
                        value = load(cells, cell, used)
                        if reduction == MAX:
                            result = maximum(result, value)
                        elif reduction == ARGMAX:
                            place = where(beats(value, result), cell, place)
                            result = where(beats(value, result), value, result)
                        elif reduction == FIND:
                            first = (value == wanted) & (place < 0)
                            place = where(first, cast(lane_numbers(lanes), mask) + cell, place)
                        else:
                            if reduction == SPREAD:
                                value = value * (1 / (area * span(forward.width, w)[2]))
                            result, excess = add_compensated(result, excess, value)

            if reduction == AVERAGE:
                result = result / (float(depth * height) * width)
            if reduction != FIND:
                store(out, at, result, used)
            if mask is not None:
                store(mask, at, place, used)
            channel += lanes
            if channel >= g.channels:
                column, channel = column + 1, 0


def plan(forward: Geometry, reduction: Const, *, wide: bool) -> Launch:
    """Without `wide`, every call shares one kernel, which takes a channel at a time."""
    g = forward.inverse() if reduction == SPREAD else forward
    lanes = 1 if not wide else LANES if g.channels < 3 * LANES else 4 * LANES
    window = math.prod(axis.longest for axis in g.axes)
    piece_size = max(CELLS_PER_PIECE // (window * lanes), 1)
    pieces = -(-g.width.windows * -(-g.channels // lanes) // piece_size)
    rows = g.planes * g.depth.windows * g.height.windows
    divisors = forward if reduction == SPREAD else None
    return Launch(_pool_windows, rows * pieces, (g, divisors, piece_size, reduction, Const(lanes)))
