"""The gradient of a maximum: adds each value to the cell of its plane that a mask names."""

from typing import NamedTuple

import numpy as np

from oprun.core.tensors import FLOAT64, Array, Meta, accumulator, ceil_div
from oprun.jit import (
    LANES,
    Const,
    Launch,
    Pointer,
    Scratch,
    Work,
    any_lane,
    cast,
    helper,
    kernel,
    lane_numbers,
    load,
    maximum,
    minimum,
    prefetch,
    splat,
    stack,
    store,
    threads_for,
    where,
)
from oprun.jit.widening import SMALL_BYTES

from .geometry import Geometry, quotient
from .reductions import DEEPEST_OVERLAP, add_compensated

BAND = 32768
"""Cells whose sums stay in the cache."""
SMALL_PLANES = 2048
"""Planes are taken together up to so many cells."""

BANDS_PER_THREAD = 32
"""Each band reads all of a mask that may point anywhere, so past this the bands grow instead."""

PREFETCH_AHEAD = 512
RUN = 256
"""Places are checked so many at a time, and then visited one by one."""


class Bands(NamedTuple):
    """An item is one band of a plane's cells, or else several whole planes."""

    planes: int
    cells: int
    windows: int
    size: int
    per_plane: int
    together: int


@helper
def _clear(sums: Pointer, excess: Pointer, size: int) -> None:
    for at in range(0, size, LANES):
        prefetch(sums, at + PREFETCH_AHEAD)
        store(sums, at, 0, size - at)
        if excess is not None:
            store(excess, at, 0, size - at)


@kernel
def _scatter(
    work: Work,
    mask: Pointer,
    out_grad: Pointer,
    x_grad: Pointer,
    bands: Bands,
    reach: Pointer,
    room: Pointer,
    excess: Pointer,
    in_place: int,
) -> bool:
    """Sums wait in `room`, unless they are made `in_place`. Returns True on a bad place."""
    planes, cells, windows, band, per_plane, together = bands
    slots, terms = stack(mask, RUN), stack(room, RUN)
    if not in_place:
        _clear(room, excess, together * band)
    for item in work:
        group = quotient(item, per_plane)
        number, first_plane = item - group * per_plane, group * together
        count, low = min(together, planes - first_plane), number * band
        size = min(band, cells - low)
        target, filled = x_grad + (first_plane * cells + low), count * size
        sums = target if in_place else room
        if in_place:
            _clear(target, None, filled)
        # What belongs elsewhere is added as a zero, which saves a branch on each term.
        idle = minimum(cast(lane_numbers(), slots), size - 1)

        for plane in range(count):
            start = (first_plane + plane) * windows
            stop, own = start + windows, plane * cells
            if reach is not None:
                start, stop = start + reach[2 * number], start + reach[2 * number + 1]
            for first in range(start, stop, RUN):
                entries = min(RUN, stop - first)
                lowest, highest, nearest = splat(0, slots), splat(0, slots), splat(size, slots)
                for i in range(0, entries, LANES):
                    prefetch(mask, first + i + PREFETCH_AHEAD)
                    prefetch(out_grad, first + i + PREFETCH_AHEAD)
                    term = load(out_grad, first + i, planes * windows - first - i)
                    places = load(mask, first + i, planes * windows - first - i)
                    lowest, highest = minimum(lowest, places), maximum(highest, places)
                    slot = where(places < low, size, places - low)
                    nearest = minimum(nearest, slot)
                    store(slots, i, where(slot < size, slot, idle))
                    store(terms, i, where(slot < size, term, 0))
                if any_lane((lowest < -1) | (highest >= cells)):
                    return True
                for i in range(entries * any_lane(nearest < size)):
                    at = own + slots[i]
                    if excess is None:
                        sums[at] += terms[i]
                    else:
                        sums[at], excess[at] = add_compensated(sums[at], excess[at], terms[i])

        if not in_place:
            for at in range(0, filled, LANES):
                prefetch(target, at + PREFETCH_AHEAD)
                store(target, at, load(sums, at), filled - at)
                store(sums, at, 0)
                if excess is not None:
                    store(excess, at, 0)
    return False


def plan(mask: Meta, x_grad: Meta, planes: int, within: Geometry | None = None) -> Launch:
    """`within` promises that each entry of the mask lies in its own window."""
    cells, windows, dtype = x_grad.size // planes, mask.size // planes, x_grad.dtype
    nbytes = mask.nbytes + mask.size * dtype.itemsize + x_grad.nbytes
    count, reach = ceil_div(cells, BAND), None
    if within is None:
        count = min(count, ceil_div(BANDS_PER_THREAD * threads_for(nbytes), planes))
    band = ceil_div(cells, count * LANES) * LANES
    count = ceil_div(cells, band)
    if within is not None and count > 1:
        reach = _reach(within, band)
    together = max(SMALL_PLANES // cells, 1) if count == 1 else 1

    # A few terms can be added as they come. For more, float64 has digits to spare, but for itself.
    is_shallow = within is not None and within.overlap <= DEEPEST_OVERLAP and nbytes >= SMALL_BYTES
    in_place = is_shallow and dtype == accumulator(dtype)
    sums = Scratch(
        0 if in_place else together * band, accumulator(dtype) if is_shallow else FLOAT64
    )
    excess = sums if dtype == FLOAT64 and not is_shallow else None
    bands = Bands(planes, cells, windows, band, count, together)
    items = ceil_div(planes, together) * count
    return Launch(_scatter, items, nbytes, bands, reach, sums, excess, Const(in_place))


def _reach(g: Geometry, band: int) -> Array:
    """For each band, a range of a plane's windows that has all those which touch it."""
    outermost = next((axis for axis in g.axes if axis.length * axis.windows > 1), g.width)
    slice_cells = g.plane_cells // outermost.length
    holders = outermost.inverse()
    lows = np.arange(0, g.plane_cells, band)
    slices = np.stack([lows, np.minimum(lows + band, g.plane_cells) - 1], axis=-1) // slice_cells
    edges = (slices * holders.step + (holders.start, holders.stop)) // holders.scale
    return np.asarray(edges.clip(0, outermost.windows) * (g.plane_windows // outermost.windows))
