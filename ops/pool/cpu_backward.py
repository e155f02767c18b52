"""Gradients one window at a time: each adds its part to its own cells, in a single pass.

The lanes of a vector are channels. Small planes with too few of those are first turned on their
side, as many as there are lanes, so that the planes serve as channels.
"""

import math
from collections.abc import Callable

from oprun.jit import (
    LANES,
    Const,
    Pointer,
    Scratch,
    Vector,
    Work,
    helper,
    kernel,
    lane_numbers,
    load,
    parallel,
    prefetch,
    shuffle,
    stack,
    store,
    where,
)
from oprun.tensors import Array, DType, accumulator

from .cpu_geometry import Geometry, quotient, span, tiling

DEEPEST_OVERLAP = 27
"""So many terms can be added one after another within the error that a tree is allowed."""

LARGEST_TURNED = 4096
"""Cells and windows of a plane. Beyond this, a set of turned planes leaves the cache."""

FEWEST_CHANNELS = 4
WIDEST_VECTOR = 4 * LANES
FEWEST_ITEMS = 4
PREFETCH_AHEAD = 128

TILE = LANES * LANES
ROUNDS = LANES.bit_length() - 1
TURNING_ROOM = (ROUNDS + 1) * TILE
LOW, HIGH = (
    tuple(half + lane // 2 + lane % 2 * LANES for lane in range(LANES)) for half in (0, LANES // 2)
)


@helper
def _hand_back(
    x: Pointer,
    out: Pointer,
    out_grad: Pointer,
    x_grad: Pointer,
    g: Geometry,
    pitch: int,
    used: Vector,
    lanes: int,
    is_max: int,
    is_tiled: int,
) -> None:
    """One vector of channels through one plane, whose cells are `pitch` apart."""
    at, cleared = 0, 0
    zeros = load(out_grad, 0, used & ~used)
    for layer in range(g.depth.windows):
        front, back, depth = span(g.depth, layer)
        for row in range(g.height.windows):
            top, bottom, height = span(g.height, row)
            if not is_tiled:
                # Cells are cleared just before their first use, so they are still in the cache.
                needed = ((back - 1) * g.height.length + bottom) * g.width.length
                for cell in range(cleared, needed):
                    prefetch(x_grad, cell * pitch + PREFETCH_AHEAD, lanes)
                    store(x_grad, cell * pitch, zeros, used)
                cleared = max(cleared, needed)
            for column in range(g.width.windows):
                left, right, width = span(g.width, column)
                share = load(out_grad, at, used)
                if is_max:
                    wanted, unmatched = load(out, at, used), used
                else:
                    part = share * (1 / (float(depth * height) * width))
                for d in range(front, back):
                    for h in range(top, bottom):
                        cell = ((d * g.height.length + h) * g.width.length + left) * pitch
                        for _ in range(left, right):
                            if is_max:
                                prefetch(x, cell + PREFETCH_AHEAD, lanes)
                                first = unmatched & (load(x, cell, used) == wanted)
                                part, unmatched = where(first, share, 0), unmatched & ~first
                            if is_tiled:
                                prefetch(x_grad, cell + PREFETCH_AHEAD, lanes)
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
        used = lane_numbers(lanes) < min(g.channels - channel, lanes)
        upstream, sums = out_grad + window, x_grad + cell
        _hand_back(
            x + cell, out + window, upstream, sums, g, g.channels, used, lanes, is_max, is_tiled
        )


@helper
def _transpose(room: Pointer) -> Pointer:
    """The tile at the start of `room`, after as many perfect shuffles as transpose it."""
    for step in range(ROUNDS):
        for at in range(0, TILE // 2, LANES):
            upper, lower = load(room, step * TILE + at), load(room, step * TILE + TILE // 2 + at)
            store(room, (step + 1) * TILE + 2 * at, shuffle(upper, lower, LOW))
            store(room, (step + 1) * TILE + 2 * at + LANES, shuffle(upper, lower, HIGH))
    return room + ROUNDS * TILE


@helper
def _turn(source: Pointer, turned: Pointer, planes: int, size: int) -> None:
    """Gives each plane a lane. Spare lanes repeat the last plane."""
    room = stack(turned, TURNING_ROOM)
    for at in range(0, size, LANES):
        used = lane_numbers() < size - at
        for lane in range(LANES):
            prefetch(source, LANES * (size + at + lane))
            store(room, lane * LANES, load(source, min(lane, planes - 1) * size + at, used))
        tile = _transpose(room)
        for line in range(0, TILE, LANES):
            store(turned, at * LANES + line, load(tile, line))


@helper
def _turn_back(turned: Pointer, target: Pointer, planes: int, size: int) -> None:
    room = stack(turned, TURNING_ROOM)
    for at in range(0, size, LANES):
        for line in range(0, TILE, LANES):
            store(room, line, load(turned, at * LANES + line))
        tile, used = _transpose(room), lane_numbers() < size - at
        for lane in range(LANES):
            prefetch(target, LANES * (size + at + lane))
            if lane < planes:
                store(target, lane * size + at, load(tile, lane * LANES), used)


@kernel
def _hand_back_planes(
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
    room: Pointer,
) -> None:
    own_x = room
    own_out = own_x + (cells + LANES) * LANES
    upstream = own_out + (windows + LANES) * LANES
    sums = upstream + (windows + LANES) * LANES
    every = lane_numbers() >= 0
    for item in work:
        first = item * LANES
        planes = min(g.planes - first, LANES)
        _turn(out_grad + first * windows, upstream, planes, windows)
        if is_max:
            _turn(x + first * cells, own_x, planes, cells)
            _turn(out + first * windows, own_out, planes, windows)
        _hand_back(own_x, own_out, upstream, sums, g, LANES, every, LANES, is_max, is_tiled)
        _turn_back(sums, x_grad + first * cells, planes, cells)


def plan(g: Geometry, dtype: DType, *, is_max: bool) -> Callable[..., bool] | None:
    """Takes the input, the output and their gradients, the output's first. None if unsuited."""
    if math.prod(axis.inverse().longest for axis in g.axes) > DEEPEST_OVERLAP:
        return None
    cells, windows, nbytes = g.plane_cells, g.plane_windows, g.elements * dtype.itemsize
    is_tiled = all(axis == tiling(axis.windows, axis.step) for axis in g.axes)
    arguments = (g, cells, windows, Const(is_max), Const(is_tiled))
    if g.channels == 1 and g.planes >= LANES and cells + windows <= LARGEST_TURNED:
        room = Scratch(2 * (cells + windows + 2 * LANES) * LANES, accumulator(dtype))
        sets = -(-g.planes // LANES)
        return lambda *tensors: parallel(
            _hand_back_planes, sets, nbytes, *tensors, *arguments, room
        )
    # A half type would be rounded after every term.
    overlaps = any(axis.inverse().longest > 1 for axis in g.axes)
    if g.channels < FEWEST_CHANNELS or (overlaps and dtype != accumulator(dtype)):
        return None
    lanes = min(2 ** math.ceil(math.log2(g.channels)), WIDEST_VECTOR)
    while lanes > LANES and g.planes * -(-g.channels // lanes) < FEWEST_ITEMS:
        lanes //= 2
    items = g.planes * -(-g.channels // lanes)
    if items < FEWEST_ITEMS:
        return None
    return lambda *tensors: parallel(
        _hand_back_channels, items, nbytes, *tensors, *arguments, Const(lanes)
    )
