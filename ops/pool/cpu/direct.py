"""Pooling one window at a time, with channels side by side in a vector.

It takes any call: small ones, and those that the faster kernels decline or give up on.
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
    helper,
    kernel,
    lane_numbers,
    load,
    maximum,
    splat,
    store,
    where,
    with_lanes,
)

from .geometry import Geometry, quotient, span
from .reductions import (
    ARGMAX,
    AVERAGE,
    EMPTY_WINDOW_MAX,
    FIND,
    MAX,
    SPREAD,
    add,
    beats,
    empty_sum,
    value_of,
)

CELLS_PER_PIECE = 32768
NO_MASK = np.empty(0, np.int32)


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
    """`reduction` need not be constant, so that small calls of all kinds can share one kernel."""
    tensor, results = with_lanes(x, lanes), with_lanes(out, lanes)
    places, zeros = with_lanes(mask, lanes), splat(0, tensor)
    row_size = g.width.length * g.channels
    for item in work:
        row = quotient(item, pieces.per_row)
        layer = quotient(row, g.height.windows)
        plane = quotient(layer, g.depth.windows)
        cells = tensor + plane * g.depth.length * g.height.length * row_size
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
                used = 1 if lanes == 1 else high - channel
                least = -np.inf if reduction == MAX else np.nan
                result, terms = (
                    splat(where(is_empty, EMPTY_WINDOW_MAX, least), tensor),
                    empty_sum(zeros),
                )
                corner = (front * g.height.length + top) * row_size + left
                place = splat(where(is_empty | (reduction == FIND), -1, corner), places)
                if reduction == FIND:
                    result = load(results, at, used)

                for d in range(front, back):
                    for h in range(top, bottom):
                        cell = (d * g.height.length + h) * row_size + left * g.channels + channel
                        for w in range(left, right):
                            value = load(cells, cell, used)
                            if reduction == MAX:
                                result = maximum(value, result)
                            elif reduction == ARGMAX:
                                better = beats(value, result)
                                place = where(better, cell, place)
                                result = where(better, value, result)
                            elif reduction == FIND:
                                place = where((value == result) & (place < 0), cell, place)
                            else:
                                if reduction == SPREAD:
                                    value *= 1 / _divisor(forward, d, h, w)
                                terms = add(terms, value)
                            cell += g.channels

                if reduction == AVERAGE:
                    result = value_of(terms) * (1 / (float(depth * height) * width))
                elif reduction == SPREAD:
                    result = value_of(terms)
                if reduction == FIND:
                    place = where(place < 0, place, place + lane_numbers(places))
                else:
                    store(out, at, result, used)
                if reduction > MAX:
                    store(mask, at, place, used)


@helper
def _divisor(g: Geometry, layer: int, row: int, column: int) -> float:
    return float(span(g.depth, layer)[2] * span(g.height, row)[2]) * span(g.width, column)[2]


def plan(forward: Geometry, reduction: int, lanes: int) -> Launch:
    g = forward.inverse() if reduction == SPREAD else forward
    window = math.prod(axis.longest for axis in g.axes)
    channels = min(max(CELLS_PER_PIECE // window // lanes, 1) * lanes, g.channels)
    columns = max(CELLS_PER_PIECE // (window * channels), 1)
    per_column = ceil_div(g.channels, channels)
    pieces = Pieces(columns, channels, per_column, per_column * ceil_div(g.width.windows, columns))
    count = g.planes * g.depth.windows * g.height.windows * pieces.per_row
    mask = () if reduction > MAX else (NO_MASK,)
    return Launch(
        _pool_windows, count, g.nbytes, *mask, g, forward, pieces, reduction, Const(lanes)
    )
