"""The gradient of a maximum: adds each value to the cell of its plane that a mask names."""

import numpy as np

from oprun.core.tensors import Array, Meta, ceil_div
from oprun.jit import (
    LANES,
    Launch,
    Pointer,
    Scratch,
    Work,
    any_lane,
    kernel,
    lane_numbers,
    load,
    prefetch,
    stack,
    store,
    threads_for,
    where,
)

from .geometry import Geometry, quotient
from .reductions import add_compensated

BAND = 32768
"""Cells whose sums stay in the cache."""

BANDS_PER_THREAD = 32
"""Each band reads all of a mask that may point anywhere, so past this the bands grow instead."""

PREFETCH_AHEAD = 512
SUMS = np.dtype(np.float64)


@kernel
def _scatter(
    work: Work,
    mask: Pointer,
    out_grad: Pointer,
    x_grad: Pointer,
    cells: int,
    windows: int,
    band: int,
    reach: Pointer,
    sums: Pointer,
    excess: Pointer,
) -> bool:
    for at in range(0, band + LANES, LANES):
        store(sums, at, 0)
        if excess is not None:
            store(excess, at, 0)
    slots, terms = stack(mask, LANES), stack(sums, LANES)
    bands = quotient(cells + band - 1, band)
    for item in work:
        plane = quotient(item, bands)
        number = item - plane * bands
        low, size = number * band, min(band, cells - number * band)
        start, stop = plane * windows, (plane + 1) * windows
        if reach is not None:
            start, stop = start + reach[2 * number], start + reach[2 * number + 1]
        for first in range(start, stop, LANES):
            prefetch(mask, first + PREFETCH_AHEAD)
            prefetch(out_grad, first + PREFETCH_AHEAD)
            places = load(mask, first, stop - first, -1)
            if any_lane((places < -1) | (places >= cells)):
                return True
            inside = (places >= low) & (places < low + size)
            if any_lane(inside):
                # What belongs elsewhere goes to a spare cell, which saves a branch on each.
                store(slots, 0, where(inside, places - low, lane_numbers() + band))
                store(terms, 0, load(out_grad, first, stop - first))
                for lane in range(LANES):
                    at = slots[lane]
                    if excess is None:
                        sums[at] = sums[at] + terms[lane]
                    else:
                        sums[at], excess[at] = add_compensated(sums[at], excess[at], terms[lane])
        for at in range(0, size, LANES):
            prefetch(x_grad, plane * cells + low + at + PREFETCH_AHEAD)
            store(x_grad, plane * cells + low + at, load(sums, at), size - at)
            store(sums, at, 0)
            if excess is not None:
                store(excess, at, 0)
    return False


def plan(mask: Meta, x_grad: Meta, planes: int, within: Geometry | None = None) -> Launch:
    """`within` promises that each entry of the mask lies in its own window."""
    cells, windows = x_grad.size // planes, mask.size // planes
    nbytes = mask.nbytes + mask.size * x_grad.dtype.itemsize + x_grad.nbytes
    bands, reach = ceil_div(cells, BAND), None
    if within is None:
        bands = min(bands, ceil_div(BANDS_PER_THREAD * threads_for(nbytes), planes))
    band = ceil_div(cells, bands * LANES) * LANES
    if within is not None and bands > 1:
        reach = _reach(within, band)
    # float64 has digits to spare for the other dtypes. For itself it needs compensation.
    sums = Scratch(band + LANES, SUMS)
    excess = sums if x_grad.dtype == SUMS else None
    items = planes * ceil_div(cells, band)
    return Launch(_scatter, items, nbytes, cells, windows, band, reach, sums, excess)


def _reach(g: Geometry, band: int) -> Array:
    """For each band, a range of a plane's windows that has all those which touch it."""
    outermost = next((axis for axis in g.axes if axis.length * axis.windows > 1), g.width)
    slice_cells = g.plane_cells // outermost.length
    holders = outermost.inverse()
    lows = np.arange(0, g.plane_cells, band)
    slices = np.stack([lows, np.minimum(lows + band, g.plane_cells) - 1], axis=-1) // slice_cells
    edges = (slices * holders.step + (holders.start, holders.stop)) // holders.scale
    return np.asarray(edges.clip(0, outermost.windows) * (g.plane_windows // outermost.windows))
