"""Pooling one window at a time, with channels side by side in a vector.

It takes any call. It is the fast way for channels-last data, and the plain way for the rest.
"""

import math
from typing import NamedTuple

import numpy as np

from oprun.core.tensors import ceil_div
from oprun.jit import (
    Const,
    Launch,
    Pointer,
    Work,
    kernel,
    lane_numbers,
    load,
    maximum,
    prefetch,
    splat,
    store,
    where,
)

from .geometry import Geometry, quotient, span
from .reductions import (
    ARGMAX,
    AVERAGE,
    EMPTY_WINDOW_MAX,
    FIND,
    MAX,
    SPREAD,
    absent_mask,
    add,
    beats,
    empty_sum,
    value_of,
)

CELLS_PER_PIECE = 32768
PREFETCH_AHEAD = 512
WRITE_AHEAD = 256


class Pieces(NamedTuple):
    """A long row of windows is shared out by columns, and a large window by channels."""

    columns: int
    channels: int
    per_column: int
    per_row: int


@kernel
def _pool_windows(
    work: Work,
    x: Pointer,
    out: Pointer,
    mask: Pointer,
    g: Geometry,
    forward: Geometry,
    pieces: Pieces,
    reduction: int,
    lanes: int,
) -> None:
    row_size = g.width.length * g.channels
    for item in work:
        row = quotient(item, pieces.per_row)
        layer = quotient(row, g.height.windows)
        plane = quotient(layer, g.depth.windows)
        cells = x + plane * g.depth.length * g.height.length * row_size
        front, back, depth = span(g.depth, layer - plane * g.depth.windows)
        top, bottom, height = span(g.height, row - layer * g.height.windows)
        piece = item - row * pieces.per_row
        strip = quotient(piece, pieces.per_column)
        first_column = strip * pieces.columns
        low = (piece - strip * pieces.per_column) * pieces.channels
        high = min(low + pieces.channels, g.channels)

        for column in range(first_column, min(first_column + pieces.columns, g.width.windows)):
            left, right, width = span(g.width, column)
            is_empty = (front >= back) | (top >= bottom) | (left >= right)
            for channel in range(low, high, lanes):
                at = (row * g.width.windows + column) * g.channels + channel
                prefetch(out, at + WRITE_AHEAD, lanes)
                used = lane_numbers(lanes) < high - channel
                if reduction == MAX:
                    result = splat(where(is_empty, EMPTY_WINDOW_MAX, -np.inf), x, lanes)
                elif reduction == ARGMAX:
                    result = splat(where(is_empty, EMPTY_WINDOW_MAX, np.nan), x, lanes)
                    corner = (front * g.height.length + top) * row_size + left
                    place = splat(where(is_empty, -1, corner), mask, lanes)
                elif reduction == FIND:
                    wanted, place = load(out, at, used), splat(-1, mask, lanes)
                else:
                    terms = empty_sum(splat(0, x, lanes))

                for d in range(front, back):
                    for h in range(top, bottom):
                        cell = (d * g.height.length + h) * row_size + left * g.channels + channel
                        if reduction == SPREAD:
                            area = float(span(forward.depth, d)[2] * span(forward.height, h)[2])
                        for w in range(left, right):
                            prefetch(cells, cell + PREFETCH_AHEAD, lanes)
                            value = load(cells, cell, used)
                            if reduction == MAX:
                                result = maximum(value, result)
                            elif reduction == ARGMAX:
                                better = beats(value, result)
                                place = where(better, cell, place)
                                result = where(better, value, result)
                            elif reduction == FIND:
                                place = where((value == wanted) & (place < 0), cell, place)
                            elif reduction == AVERAGE:
                                terms = add(terms, value)
                            else:
                                weight = 1 / (area * span(forward.width, w)[2])
                                terms = add(terms, value * weight)
                            cell += g.channels

                if reduction == AVERAGE:
                    result = value_of(terms) * (1 / (float(depth * height) * width))
                elif reduction == SPREAD:
                    result = value_of(terms)
                if reduction == FIND:
                    place = where(place < 0, place, place + lane_numbers(lanes))
                else:
                    store(out, at, result, used)
                if mask is not None:
                    store(mask, at, place, used)


def plan(forward: Geometry, reduction: Const, lanes: int) -> Launch:
    g = forward.inverse() if reduction == SPREAD else forward
    window = math.prod(axis.longest for axis in g.axes)
    channels = min(max(CELLS_PER_PIECE // window // lanes, 1) * lanes, g.channels)
    columns = max(CELLS_PER_PIECE // (window * channels), 1)
    per_column = ceil_div(g.channels, channels)
    pieces = Pieces(columns, channels, per_column, per_column * ceil_div(g.width.windows, columns))
    count = g.planes * g.depth.windows * g.height.windows * pieces.per_row
    divisors = forward if reduction == SPREAD else None
    arguments = (*absent_mask(reduction), g, divisors, pieces, reduction, Const(lanes))
    return Launch(_pool_windows, count, g.nbytes, *arguments)
