"""Gradients one window at a time: each adds its part to its own cells, in a single pass.

The lanes of a vector are channels. Small planes with too few of those are first turned on their
side, as many as there are lanes, so that the planes serve as channels.
"""

import math

from oprun.core.tensors import DType, accumulator, ceil_div
from oprun.jit import (
    LANES,
    Const,
    Launch,
    Pointer,
    Work,
    helper,
    kernel,
    lane_numbers,
    load,
    prefetch,
    splat,
    store,
    where,
    with_lanes,
)

from .geometry import NO_AXIS, Geometry, quotient, span, tiling

DEEPEST_OVERLAP = 27
"""So many terms can be added one after another within the error that a tree is allowed."""

LARGEST_TURNED = 3072
"""Cells and windows of a plane. Beyond this, a set of turned planes leaves the cache."""

FEWEST_CHANNELS = LANES // 2
"""With fewer, reading a cell back has to wait for the partial write of its neighbour."""

BAND = 256
WIDEST_VECTOR = 4 * LANES
FEWEST_ITEMS = 4
PREFETCH_AHEAD = 128

TILE = LANES * LANES
LOW, HIGH = (
    tuple(half + lane // 2 + lane % 2 * LANES for lane in range(LANES)) for half in (0, LANES // 2)
)


@helper
def _hand_back(
    tensors: tuple[Pointer, Pointer, Pointer, Pointer],
    soon: tuple[Pointer, Pointer],
    g: Geometry,
    pitch: int,
    used: int,
    lanes: int,
    is_max: int,
    is_tiled: int,
) -> None:
    """One vector of channels through one plane, whose cells are `pitch` apart.

    Meanwhile it fetches the same cells of what will `soon` be read, and written.
    """
    (x, out, out_grad, x_grad), (soon_read, soon_written) = tensors, soon
    at, cleared = 0, 0
    zeros = splat(0, out_grad)
    for layer in range(g.depth.windows):
        front, back, depth = span(g.depth, layer)
        for row in range(g.height.windows):
            top, bottom, height = span(g.height, row)
            if not is_tiled:
                # Cells are cleared just before their first use, so they are still in the cache.
                needed = ((back - 1) * g.height.length + bottom) * g.width.length
                for cell in range(cleared, needed):
                    prefetch(soon_written, cell * pitch, lanes)
                    store(x_grad, cell * pitch, zeros, used)
                cleared = max(cleared, needed)
            for column in range(g.width.windows):
                left, right, width = span(g.width, column)
                share = load(out_grad, at, used)
                if is_max:
                    wanted, unmatched = load(out, at, used), lane_numbers(out) >= 0
                else:
                    part = share * (1 / (float(depth * height) * width))
                for d in range(front, back):
                    for h in range(top, bottom):
                        cell = ((d * g.height.length + h) * g.width.length + left) * pitch
                        for _ in range(left, right):
                            if is_max:
                                prefetch(soon_read, cell, lanes)
                                first = unmatched & (load(x, cell, used) == wanted)
                                part, unmatched = where(first, share, 0), unmatched & ~first
                            if is_tiled:
                                prefetch(soon_written, cell, lanes)
                                store(x_grad, cell, part, used)
                            else:
                                store(x_grad, cell, load(x_grad, cell, used) + part, used)
                            cell += pitch
                at += pitch
    if not is_tiled:
        for cell in range(cleared, g.depth.length * g.height.length * g.width.length):
            store(x_grad, cell * pitch, zeros, used)


@kernel
def _hand_back_channels(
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
    vectors = quotient(g.channels + lanes - 1, lanes)
    for item in work:
        plane = quotient(item, vectors)
        channel = (item - plane * vectors) * lanes
        cell, window = plane * cells + channel, plane * windows + channel
        used = g.channels - channel
        tensors = (
            with_lanes(x + cell, lanes),
            with_lanes(out + window, lanes),
            with_lanes(out_grad + window, lanes),
            with_lanes(x_grad + cell, lanes),
        )
        soon = (x + cell + PREFETCH_AHEAD, x_grad + cell + PREFETCH_AHEAD)
        _hand_back(tensors, soon, g, g.channels, used, lanes, is_max, is_tiled)


def plan(g: Geometry, dtype: DType, *, is_max: bool) -> Launch | None:
    """The result takes `x`, `out`, `out_grad` and `x_grad`. None if the windows do not suit."""
    if math.prod(axis.inverse().longest for axis in g.axes) > DEEPEST_OVERLAP:
        return None
    g = _in_bands(g)
    cells, windows, nbytes = g.plane_cells, g.plane_windows, g.elements * dtype.itemsize
    is_tiled = all(axis.is_tiling for axis in g.axes)
    arguments = (g, cells, windows, Const(is_max), Const(is_tiled))
    if g.channels == 1:
        return None
    # A half type would be rounded after every term.
    overlaps = any(axis.inverse().longest > 1 for axis in g.axes)
    if overlaps and dtype != accumulator(dtype):
        return None
    if g.channels < FEWEST_CHANNELS and not is_tiled:
        return None
    lanes = min(2 ** math.ceil(math.log2(g.channels)), WIDEST_VECTOR)
    while lanes > LANES and g.planes * ceil_div(g.channels, lanes) < FEWEST_ITEMS:
        lanes //= 2
    items = g.planes * ceil_div(g.channels, lanes)
    if items < FEWEST_ITEMS:
        return None
    return Launch(_hand_back_channels, items, nbytes, *arguments, Const(lanes))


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
