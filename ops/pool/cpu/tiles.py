"""Cuts the work of `separable` into tiles, and chooses how it goes across their rows.

A tile is as many output rows as fill a small buffer, or a strip of one that is too long for it.
"""

from typing import NamedTuple

import numpy as np

from oprun.core.tensors import HALVES, Array, DType, accumulator, ceil_div
from oprun.jit import LANES, Const, machine

from .geometry import Geometry, Spans
from .reductions import MAX, SPREAD, neutral

BUFFER = 8192
TILE = 2048
LONGEST_STRIDE = 4
MOST_LANES = 8 * LANES
ROOM = BUFFER + (2 * LONGEST_STRIDE + 1) * MOST_LANES
"""The last vector of a row may reach past the buffer's end."""
LONGEST_UNROLLED = 16
NOWHERE = 2**31 - 1

# With a stride, neighbouring windows share a vector, and rows are padded so that edges need no
# care. In its place, these two have a table of where each window lies.
GATHERED = 0
"""Neighbouring windows share a vector, through the whole tile."""
BY_WINDOW = -1
"""The channels of one window share a vector."""


class Tiles(NamedTuple):
    rows: int
    """Output rows in the whole tensor."""
    group_rows: int
    """Those that the tables describe: of one plane, or of as many as fill a tile."""
    tile_rows: int
    per_group: int
    per_strip: int
    strip_windows: int
    pitch: int
    """From one row of the buffer to the next."""
    origin: int
    """Where the first window starts, in a row whose cells are `spacing` apart."""
    lines: int
    group_cells: int
    cells: int
    reach: int
    """How far a tile may read past the start of its last line."""


def plan(
    forward: Geometry, reduction: Const, dtype: DType, *, strided: bool, specialised: bool
) -> tuple[int, tuple[object, ...]] | None:
    """The number of tiles, and the kernel's arguments. None if the windows do not suit.

    With `strided`, the stride is compiled in. With `specialised`, the window and the lanes are too.
    """
    g = forward.inverse() if reduction == SPREAD else forward
    width, channels, slide = g.width, g.channels, forward.width
    plane_rows = g.depth.windows * g.height.windows
    lines, row_size = g.depth.longest * g.height.longest, width.length * channels
    if (
        any(axis.has_empty_window for axis in forward.axes)
        or (width.longest + 2) * channels > BUFFER // 2
        or g.plane_cells >= NOWHERE - MOST_LANES
        or plane_rows * lines > max(2**16, g.elements // 64)
    ):
        return None

    if not (
        strided
        and (channels == 1 or specialised)
        and slide.scale == 1
        and channels < LANES
        and slide.step <= LONGEST_STRIDE
        and (channels == 1 or slide.step == 1 or reduction != SPREAD)
        and slide.extent <= min(slide.length + LANES, BUFFER // 4 // channels)
        and width.windows * channels >= 3
    ):
        stride, spacing, origin, taps = BY_WINDOW if channels > 1 else GATHERED, 1, 0, width.longest
    elif reduction == SPREAD:
        # With zeros between its cells, the gradient is pooled like any row.
        stride, spacing, origin, taps = 1, slide.step, 1 - slide.stop, slide.extent
    else:
        stride, spacing, origin, taps = slide.step, 1, slide.start, slide.extent

    def pitch_for(windows: int) -> int:
        if stride > 0:
            cells = (windows - 1) * stride + taps + spacing - 1
        else:
            cells = ceil_div((windows - 1) * width.step, width.scale) + width.extent
            cells = min(cells, width.length) + (taps if stride == GATHERED else 0)
        return ceil_div(cells * channels, LANES) * LANES

    strips, most = 1, BUFFER if stride == BY_WINDOW else BUFFER // channels
    room = BUFFER - (taps * channels if stride > 0 else 0)
    while (strip_windows := ceil_div(width.windows, strips)) > most or pitch_for(
        strip_windows
    ) > room:
        strips += ceil_div(strips, 4)
    strips, pitch = ceil_div(width.windows, strip_windows), pitch_for(strip_windows)
    tile_rows = 1 if strips > 1 else max(TILE // max(pitch, strip_windows * channels), 1)
    planes = min(max(tile_rows // plane_rows, 1), g.planes)
    per_group = ceil_div(planes * plane_rows, tile_rows)
    tile_rows = ceil_div(planes * plane_rows, per_group)

    ranks = reduction == MAX and dtype in HALVES
    register = machine.register_bytes() // (dtype if ranks else accumulator(dtype)).itemsize
    most = 4 if reduction <= MAX else 1
    run = {GATHERED: 1, BY_WINDOW: channels}.get(stride, strip_windows * channels)
    down = _lanes(row_size, register, max(most // spacing, 1)) if specialised else LANES
    across = _lanes(run, register, max(most // max(stride, 1), 1)) if specialised else LANES
    if stride > 1 and channels > 1:
        across = max(register, 1 << (channels - 1).bit_length())
    tiles = Tiles(
        g.planes * plane_rows,
        planes * plane_rows,
        tile_rows,
        per_group,
        per_group * ceil_div(g.planes, planes),
        strip_windows,
        pitch,
        origin,
        lines,
        planes * g.plane_cells,
        g.planes * g.plane_cells,
        (g.height.length if g.depth.length > 1 else 1) * row_size + down,
    )
    return strips * tiles.per_strip, (
        tiles,
        width,
        slide if reduction == SPREAD else None,
        *_tables(forward, reduction, planes, accumulator(dtype)),
        reduction,
        neutral(reduction, dtype),
        Const(stride),
        Const(spacing),
        Const(lines) if specialised and lines <= LONGEST_UNROLLED else lines,
        Const(taps) if specialised and taps <= LONGEST_UNROLLED else taps,
        Const(specialised),
        Const(down),
        Const(across),
        Const(
            specialised
            and stride > 0
            and row_size <= down
            and run <= across
            and 1 in (stride, channels)
        ),
        Const(channels) if channels == 1 or stride > 0 else channels,
    )


def _lanes(run: int, register: int, most: int) -> int:
    """Up to so many registers' worth. A turn of a loop costs about half as much as a register."""
    if 1 < run <= register // 2:
        return register // 2
    choices = [count * register for count in (4, 2, 1) if count <= most]
    return min(choices, key=lambda lanes: ceil_div(run, lanes) * (2 * lanes + register))


def _edges(axis: Spans, low: int, high: int) -> tuple[Array, Array]:
    """Where each window starts within these limits, and how many cells it has there."""
    steps = np.arange(axis.windows) * axis.step
    start, stop = (
        ((steps + edge) // axis.scale).clip(low, high) for edge in (axis.start, axis.stop)
    )
    return start, stop - start


def _lines(axis: Spans) -> tuple[Array, Array]:
    """The cells of each window, a short one's last repeated; and which of them are no repeats."""
    start, count = (edge[:, None] for edge in _edges(axis, 0, axis.length))
    steps = np.arange(axis.longest)
    return (start + np.minimum(steps, count - 1)).clip(0, axis.length - 1), steps < count


def _tables(forward: Geometry, reduction: int, planes: int, dtype: DType) -> tuple[Array, Array]:
    """For each line of each output row of so many planes: where it starts, and a note on it.

    A sum's note is the line's weight, and 0 for a repeat. A maximum's is its place in the plane.
    """
    g = forward.inverse() if reduction == SPREAD else forward
    (layers, is_layer), (rows, is_row) = map(_lines, g.axes[:2])
    by_layer, by_row = np.s_[:, None, :, None], np.s_[None, :, None, :]
    lines = layers[by_layer] * g.height.length + rows[by_row]
    starts = lines * (g.width.length * g.channels)
    notes = starts.astype(np.int32)
    if reduction < MAX:
        divisors = np.outer(*(_edges(axis, axis.low, axis.high)[1] for axis in forward.axes[:2]))
        divisors = divisors.ravel()[lines] if reduction == SPREAD else divisors[:, :, None, None]
        notes = ((is_layer[by_layer] & is_row[by_row]) / divisors).astype(dtype)
    offsets = np.add.outer(np.arange(planes) * g.plane_cells, starts.ravel())
    return offsets, np.tile(notes.ravel(), planes)
