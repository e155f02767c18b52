"""Gradients with channels last: each window adds its part to its own cells, in a single pass."""

import math

import numpy as np

from oprun.core.tensors import DType, accumulator, ceil_div
from oprun.jit import (
    LANES,
    Const,
    Launch,
    Pointer,
    Work,
    kernel,
    load,
    prefetch,
    store,
    where,
    with_lanes,
)

from .geometry import NO_AXIS, Geometry, quotient, span, tiling
from .reductions import DEEPEST_OVERLAP

FEWEST_CHANNELS = LANES // 2
"""With fewer, reading a cell back has to wait for the partial write of its neighbour."""

BAND = 256
WIDEST_VECTOR = 4 * LANES
FEWEST_ITEMS = 4
PREFETCH_AHEAD = 128


@kernel
def _hand_back(
    work: Work,
    x: Pointer,
    out: Pointer,
    out_grad: Pointer,
    x_grad: Pointer,
    g: Geometry,
    cells: int,
    windows: int,
    is_max: int,
    is_tiled: int,
    lanes: int,
) -> None:
    """An item is one vector of channels, through one plane."""
    pitch, vectors = g.channels, quotient(g.channels + lanes - 1, lanes)
    pooled, upstream = with_lanes(out, lanes), with_lanes(out_grad, lanes)
    for item in work:
        plane = quotient(item, vectors)
        channel = (item - plane * vectors) * lanes
        terms = with_lanes(x, lanes) + (plane * cells + channel)
        sums = with_lanes(x_grad, lanes) + (plane * cells + channel)
        at, used, cleared = plane * windows + channel, g.channels - channel, 0
        for layer in range(g.depth.windows):
            front, back, depth = span(g.depth, layer)
            for row in range(g.height.windows):
                top, bottom, height = span(g.height, row)
                if not is_tiled:
                    # Cells are cleared just before their first use, so they are still in the cache.
                    needed = ((back - 1) * g.height.length + bottom) * g.width.length
                    for cell in range(cleared, needed):
                        prefetch(sums, cell * pitch + PREFETCH_AHEAD, lanes)
                        store(sums, cell * pitch, 0, used)
                    cleared = max(cleared, needed)
                for column in range(g.width.windows):
                    left, right, width = span(g.width, column)
                    share = load(upstream, at, used)
                    if is_max:
                        wanted = load(pooled, at, used)
                    else:
                        part = share * (1 / (float(depth * height) * width))
                    for d in range(front, back):
                        for h in range(top, bottom):
                            cell = ((d * g.height.length + h) * g.width.length + left) * pitch
                            for _ in range(left, right):
                                if is_max:
                                    prefetch(terms, cell + PREFETCH_AHEAD, lanes)
                                    first = load(terms, cell, used) == wanted
                                    part = where(first, share, 0)
                                    wanted = where(first, np.nan, wanted)  # No cell equals that.
                                if is_tiled:
                                    prefetch(sums, cell + PREFETCH_AHEAD, lanes)
                                    store(sums, cell, part, used)
                                else:
                                    store(sums, cell, load(sums, cell, used) + part, used)
                                cell += pitch
                    at += pitch
        if not is_tiled:
            for cell in range(cleared, g.depth.length * g.height.length * g.width.length):
                store(sums, cell * pitch, 0, used)


def plan(g: Geometry, dtype: DType, *, is_max: bool) -> Launch | None:
    """The result takes `x`, `out`, `out_grad` and `x_grad`. None if the windows do not suit."""
    if g.channels == 1 or g.overlap > DEEPEST_OVERLAP:
        return None
    g = _in_bands(g)
    cells, windows, nbytes = g.plane_cells, g.plane_windows, g.elements * dtype.itemsize
    is_tiled = all(axis.is_tiling for axis in g.axes)
    arguments = (g, cells, windows, Const(is_max), Const(is_tiled))
    # A half type would be rounded after every term.
    if g.overlap > 1 and dtype != accumulator(dtype):
        return None
    if g.channels < FEWEST_CHANNELS and not is_tiled:
        return None
    lanes = min(2 ** math.ceil(math.log2(g.channels)), WIDEST_VECTOR)
    while lanes > LANES and g.planes * ceil_div(g.channels, lanes) < FEWEST_ITEMS:
        lanes //= 2
    items = g.planes * ceil_div(g.channels, lanes)
    if items < FEWEST_ITEMS:
        return None
    return Launch(_hand_back, items, nbytes, *arguments, Const(lanes))


def _in_bands(g: Geometry) -> Geometry:
    """If windows tile the outermost axis, a plane is as good as several of about `BAND` cells."""
    axis = g.height if g.depth == NO_AXIS else g.depth
    if not axis.is_tiling:
        return g
    most = max(BAND * axis.windows // g.plane_cells, 1)
    kept = next(count for count in range(most, 0, -1) if axis.windows % count == 0)
    band = tiling(kept, axis.step)
    depth, height = (NO_AXIS, band) if g.depth == NO_AXIS else (band, g.height)
    return g._replace(planes=g.planes * axis.windows // kept, depth=depth, height=height)
