"""Pooling in one step, for small windows that all lie inside the tensor and so are all alike.

With channels first they must also lie end to end along a row. The last vector of a run is moved
back until it fits, so nothing needs a mask or a buffer.
"""

import functools
import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from oprun.core.tensors import HALVES, Array, DType, accumulator, ceil_div
from oprun.jit import (
    Const,
    Launch,
    Pointer,
    Vector,
    Work,
    any_lane,
    as_ranks,
    every,
    helper,
    kernel,
    lane_numbers,
    load,
    machine,
    multiply_add,
    prefetch,
    splat,
    store,
    where,
    with_lanes,
)

from .geometry import Geometry, quotient
from .reductions import AVERAGE, FIND, MAX, PLAIN_TERMS, SPREAD
from .tiles import LONGEST_STRIDE, NOWHERE

SHORTEST_RUN = 4
MOST_UNROLLED = 4
ITEM_CELLS = 8192
READ_AHEAD, WRITE_AHEAD = 1024, 256


class Runs(NamedTuple):
    """A run is a row of windows; with channels last, the channels of one window."""

    many: int
    length: int
    in_group: int
    """Those that the tables describe: of one plane, or of as many as fill an item."""
    in_item: int
    group_cells: int


@helper
def _reduce_down(
    cells: Pointer, offsets: Pointer, reduction: int, lines: int
) -> tuple[Vector, Vector, Vector]:
    """For each lane the result, where a maximum lies, and NaN if a maximum has met one."""
    prefetch(cells, READ_AHEAD, len(cells))
    result, place = load(cells, 0), lane_numbers(cells)
    seen = result * result
    for line in range(1, lines):
        prefetch(cells, offsets[line] + READ_AHEAD, len(cells))
        value = load(cells, offsets[line])
        if reduction == AVERAGE:
            result += value
            continue
        seen = multiply_add(value, value, seen)
        if reduction > MAX:
            place = where(value > result, lane_numbers(cells) + offsets[line], place)
        result = where(value > result, value, result)
    return result, place, seen


@helper
def _reduce_across(
    values: Vector, places: Vector, reduction: int, stride: int
) -> tuple[Vector, Vector]:
    result, place = every(values, 0, stride), every(places, 0, stride)
    for tap in range(1, stride):
        value, candidate = every(values, tap, stride), every(places, tap, stride)
        if reduction == AVERAGE:
            result += value
            continue
        if reduction > MAX:
            better = (value > result) | ((value == result) & (candidate < place))
            place = where(better, candidate, place)
        result = where(value > result, value, result)
    return result, place


@kernel
def _pool_unpadded(
    work: Work,
    x: Pointer,
    out: Pointer,
    mask: Pointer,
    runs: Runs,
    starts: Pointer,
    in_plane: Pointer,
    offsets: Pointer,
    weight: float,
    reduction: int,
    lines: int,
    stride: int,
    lanes: int,
    down_lanes: int,
    vectors: int,
) -> bool:
    """Gives up, returning True, if a maximum meets NaN, and on finding what is not a maximum."""
    tensor = with_lanes(as_ranks(x) if reduction == MAX else x, down_lanes)
    results = with_lanes(as_ranks(out) if reduction == MAX else out, lanes)
    per_group, doubt = quotient(runs.in_group + runs.in_item - 1, runs.in_item), splat(0, tensor)
    for item in work:
        group = quotient(item, per_group)
        first, before = (item - group * per_group) * runs.in_item, group * runs.in_group
        for run in range(first, min(first + runs.in_item, runs.in_group, runs.many - before)):
            row = tensor + (group * runs.group_cells + starts[run])
            for vector in range(vectors):
                at = min(vector * lanes, runs.length - lanes)
                values, places, seen = _reduce_down(row + at * stride, offsets, reduction, lines)
                result, place = _reduce_across(values, places, reduction, stride)
                target = (before + run) * runs.length + at
                prefetch(out, target + WRITE_AHEAD)
                if reduction == AVERAGE:
                    store(results, target, result * weight)
                    continue
                doubt += seen
                if reduction > MAX:
                    place += in_plane[run] + at * stride
                if reduction == FIND:
                    wanted = load(results, target)
                    if any_lane(wanted < result):
                        return True
                    place = where(wanted == result, place, -1)
                else:
                    store(results, target, result)
                if reduction > MAX:
                    store(mask, target, place)
    return bool(any_lane(doubt != doubt))


def plan(g: Geometry, reduction: Const, dtype: DType) -> Launch | None:
    """None if the windows do not suit."""
    width, size = g.width, math.prod(axis.extent for axis in g.axes)
    axes, length, stride = list(g.axes), g.channels, 1
    if g.channels == 1:
        axes, length, stride = axes[:2], width.windows, width.step
    if (
        reduction == SPREAD
        or not all(axis.is_unpadded for axis in g.axes)
        or (g.channels == 1 and not width.extent == stride <= LONGEST_STRIDE)
        or size > PLAIN_TERMS
        or length < SHORTEST_RUN
        or g.plane_cells >= NOWHERE
        or g.plane_windows // length > max(2**16, g.elements // 64)
    ):
        return None

    in_plane = _cells(g, (np.arange(axis.windows) * axis.step for axis in axes))
    offsets = _cells(g, (np.arange(axis.extent) for axis in axes))
    in_item = ceil_div(ITEM_CELLS, length * size)
    planes = min(max(in_item // len(in_plane), 1), g.planes)
    starts = np.add.outer(np.arange(planes) * g.plane_cells, in_plane).ravel()
    runs = Runs(g.planes * len(in_plane), length, len(starts), in_item, planes * g.plane_cells)

    ranks = reduction == MAX and dtype in HALVES
    register = machine.register_bytes() // (dtype if ranks else accumulator(dtype)).itemsize
    lanes = min(register * (2 if stride == 1 else 1), 1 << length.bit_length() - 1)
    vectors = ceil_div(length, lanes)
    return Launch(
        _pool_unpadded,
        ceil_div(g.planes, planes) * ceil_div(len(starts), in_item),
        g.nbytes,
        *(() if reduction > MAX else (None,)),
        runs,
        starts,
        np.tile(in_plane, planes),
        offsets,
        1 / size,
        reduction,
        *map(Const, (len(offsets), stride, lanes, lanes * stride)),
        Const(vectors) if vectors <= MOST_UNROLLED else vectors,
    )


def _cells(g: Geometry, coordinates: Iterable[Array]) -> Array:
    """The place in a plane of every combination of coordinates along the leading axes."""
    row = g.width.length * g.channels
    steps = map(np.multiply, coordinates, (g.height.length * row, row, g.channels))
    return np.ravel(functools.reduce(np.add.outer, steps))
