"""Global pooling of channels-last data, where a plane is a matrix and a window one of its columns.

Following a column would jump through memory. So a band of rows is swept from side to side, and
what each column has come to so far waits on the stack.
"""

import numpy as np

from oprun.core.tensors import ceil_div
from oprun.jit import (
    LANES,
    Const,
    Launch,
    Pointer,
    Work,
    helper,
    kernel,
    load,
    maximum,
    prefetch,
    splat,
    stack,
    store,
    where,
)

from .geometry import Geometry, quotient, tiling
from .reductions import MAX, add_compensated

BAND = 4
STREAMS = 8
"""The rows of a forward band. They lie far apart, which memory serves faster than neighbours."""
WIDEST_STRIP = 2048
NARROWEST_STRIP = 4 * LANES
FEWEST_ITEMS = 8
PREFETCH_AHEAD = 1024


def suits(g: Geometry) -> bool:
    return g.channels >= LANES and all(axis == tiling(1, axis.length) for axis in g.axes)


@kernel
def _reduce_columns(
    work: Work, x: Pointer, out: Pointer, rows: int, channels: int, strip: int, reduction: int
) -> None:
    totals, excesses = stack(x, WIDEST_STRIP), stack(x, WIDEST_STRIP)
    neutral = splat(-np.inf if reduction == MAX else -0.0, x)
    strips, apart = quotient(channels + strip - 1, strip), quotient(rows + STREAMS - 1, STREAMS)
    for item in work:
        plane = quotient(item, strips)
        left = (item - plane * strips) * strip
        cells, width = x + (plane * rows * channels + left), min(strip, channels - left)
        for at in range(0, width, LANES):
            store(totals, at, neutral)
            store(excesses, at, 0)
        for top in range(apart):
            for at in range(0, width, LANES):
                band, used = neutral, width - at
                for stream in range(STREAMS):
                    row = top + stream * apart
                    if row < rows:
                        value = load(cells, row * channels + at, used)
                        band = maximum(value, band) if reduction == MAX else band + value
                if reduction == MAX:
                    store(totals, at, maximum(band, load(totals, at)))
                else:
                    total, excess = add_compensated(load(totals, at), load(excesses, at), band)
                    store(totals, at, total)
                    store(excesses, at, excess)
        for at in range(0, width, LANES):
            result = load(totals, at) if reduction == MAX else load(totals, at) / rows
            store(out, plane * channels + left + at, result, width - at)


@kernel
def _route_columns(
    work: Work,
    x: Pointer,
    out: Pointer,
    out_grad: Pointer,
    x_grad: Pointer,
    rows: int,
    channels: int,
    strip: int,
) -> None:
    sought = stack(x, WIDEST_STRIP)
    strips, ahead = quotient(channels + strip - 1, strip), _ahead(channels, strip)
    for item in work:
        plane = quotient(item, strips)
        left = (item - plane * strips) * strip
        window, width = plane * channels + left, min(strip, channels - left)
        for at in range(0, width, LANES):
            store(sought, at, load(out, window + at, width - at))
        for top in range(0, rows, BAND):
            for at in range(0, width, LANES):
                used = width - at
                wanted, share = load(sought, at), load(out_grad, window + at, used)
                for row in range(BAND):
                    if top + row < rows:
                        cell = (plane * rows + top + row) * channels + left + at
                        prefetch(x, cell + ahead)
                        prefetch(x_grad, cell + ahead)
                        first = load(x, cell, used) == wanted
                        store(x_grad, cell, where(first, share, 0), used)
                        wanted = where(first, np.nan, wanted)  # No later cell equals that.
                store(sought, at, wanted)


@helper
def _ahead(channels: int, strip: int) -> int:
    """From a cell to the one below it that is worth fetching now: whole bands, and enough work."""
    return quotient(PREFETCH_AHEAD + BAND * strip - 1, BAND * strip) * BAND * channels


def plan_reduction(g: Geometry, reduction: Const) -> Launch:
    return Launch(_reduce_columns, *_layout(g), reduction)


def plan_max_grad(g: Geometry) -> Launch:
    return Launch(_route_columns, *_layout(g))


def _layout(g: Geometry) -> tuple[int, int, int, int, int]:
    """The items, the bytes, and a plane's rows, channels and widest strip."""
    strip = WIDEST_STRIP
    while strip > NARROWEST_STRIP and g.planes * ceil_div(g.channels, strip) < FEWEST_ITEMS:
        strip //= 2
    items, rows = g.planes * ceil_div(g.channels, strip), g.plane_cells // g.channels
    return items, g.nbytes, rows, g.channels, min(strip, g.channels)
