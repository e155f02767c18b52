"""Cuts a gather or scatter into boxes whose targets fit in cache, and finds those targets.

Tensors are seen as [outer, axis, inner]. A box is some rows of the outer dimension and some
columns of the inner one. Where one line along the axis is too much for a box, a gather splits the
index, and a scatter splits the targets into windows, each of which goes through the whole index.
So no two threads ever write to one target, and the terms of a target are always met in order.

A target's slot is its place in the dense array that holds the box.
"""

import math
from typing import NamedTuple

import numpy as np

from oprun.core.tensors import Array, DType, Shape, ceil_div
from oprun.jit import (
    LANES,
    Const,
    Pointer,
    any_lane,
    cast,
    helper,
    lane_numbers,
    load,
    splat,
    store,
    threads_for,
    where,
)
from oprun.jit.widening import earns_kernel

LONGEST_RUN = 256
"""The most index entries that are turned into slots at a time."""
BOX_BYTES = 512 * 1024
SCRATCH_SHARE, LEAST_ROOM = 0.2, 16 * 1024 * 1024
"""For larger boxes all threads together may take this share of a call's bytes, or each so many."""
PART_ENTRIES = 16 * 1024
LOW = 2**32 - 1
"""The bits of a quick multiplication's factors."""
RUNS_AHEAD = 4
ENTRIES_AHEAD = 512

ANY_RUN, ONE_LINE, ONE_ROW = map(Const, range(3))
"""What a run of the index lies in: the last two need no table of first slots."""


class Boxes(NamedTuple):
    outer: int
    length: int
    """Of `x` along the axis."""
    entries: int
    """Of `index` along the axis."""
    inner: int
    rows: int
    columns: int
    window: int
    """Of `length`, what one box covers."""
    part: int
    """Of `entries`, what one box covers."""
    run: int

    @property
    def is_unbroken(self) -> bool:
        """Whether a box is whole lines of `x` that lie in one piece."""
        return (self.columns, self.window) == (self.inner, self.length)


class Runs(NamedTuple):
    """A box within a tensor: runs of `length` elements, `pitch` apart, up to `end`."""

    start: int
    end: int
    length: int
    pitch: int
    ahead: int
    """How far on to prefetch."""


class Plan(NamedTuple):
    tasks: int
    boxes: Boxes
    first_slots: Array
    """For each position in a run of the index, the slot that an entry of 0 would name."""
    capacity: int
    """Slots in a box, and a vector more that absorbs the writes meant for other windows."""

    def form(self, dtype: DType, nbytes: int) -> Const:
        if not earns_kernel(dtype, nbytes) or self.boxes.rows > 1:
            return ANY_RUN
        if self.boxes.inner == 1:
            return ONE_LINE
        return ONE_ROW if self.boxes.run == self.boxes.columns else ANY_RUN


def _split(shape: Shape, axis: int) -> tuple[int, int, int]:
    return math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])


def _columns(inner: int, most: int) -> int:
    """All of them, or else whole vectors."""
    most = min(most, LONGEST_RUN)
    return inner if inner <= most else min(max(most // LANES, 1) * LANES, inner)


def _room(nbytes: int) -> int:
    """The most that a thread's box may take in a call that moves `nbytes`."""
    return max(int(nbytes * SCRATCH_SHARE) // threads_for(nbytes), LEAST_ROOM)


def plan_gather(
    shape: Shape, entries: int, axis: int, itemsize: int, nbytes: int
) -> tuple[Plan, bool]:
    """Also tells whether a box is worth copying to a dense array first."""
    (outer, length, inner), threads = _split(shape, axis), threads_for(nbytes)
    fitting = BOX_BYTES // (length * itemsize)
    columns = _columns(inner, min(fitting, ceil_div(inner * outer, threads)))
    has_room = columns < inner and length * columns * itemsize <= _room(nbytes)
    packs = fitting < inner and (4 * fitting >= LANES or has_room) and 4 * entries >= length
    if not packs:
        columns = _columns(inner, inner)
    part = entries if packs else min(ceil_div(PART_ENTRIES, columns), entries)
    return _plan(outer, length, entries, inner, columns, length, part), packs


def plan_scatter(shape: Shape, entries: int, axis: int, planes: int, nbytes: int) -> Plan:
    """A slot holds so many `planes` of 8 bytes, and the whole call moves `nbytes`."""
    slot_bytes, threads = 8 * planes, threads_for(nbytes)
    outer, length, inner = _split(shape, axis)
    fitting = BOX_BYTES // (length * slot_bytes)
    columns = _columns(inner, min(fitting, ceil_div(inner * outer, threads)))
    windows = 1
    if columns > fitting:
        windows = ceil_div(length * columns * slot_bytes, _room(nbytes))
        if outer * inner < threads * columns:
            windows = ceil_div(windows, threads) * threads
    return _plan(outer, length, entries, inner, columns, ceil_div(length, windows), entries)


def _plan(
    outer: int, length: int, entries: int, inner: int, columns: int, window: int, part: int
) -> Plan:
    pieces = ceil_div(inner, columns) * ceil_div(length, window) * ceil_div(entries, part)
    rows = min(LONGEST_RUN // (max(entries, length) * inner), outer) if pieces == 1 else 1
    if rows > 1:
        run = rows * entries * inner
    else:
        step = math.lcm(inner, LANES) if math.lcm(inner, LANES) <= LONGEST_RUN else inner
        rows, run = 1, columns if columns < inner else LONGEST_RUN // step * step
    places = np.arange(run + LANES)
    first_slots = places % columns
    if rows > 1:
        first_slots += places // (entries * inner) * (length * inner)
    boxes = Boxes(outer, length, entries, inner, rows, columns, window, part, run)
    capacity = rows * window * columns + LANES
    return Plan(ceil_div(outer, rows) * pieces, boxes, first_slots, capacity)


@helper
def locate(boxes: Boxes, box: int) -> tuple[Runs, Runs, int]:
    """Where a box lies in `x` and in `index`, and where its window starts."""
    outer, length, entries, inner, rows, columns, window, part, run = boxes
    low = first = column = 0
    if window < length:
        box, low = divmod(box, (length + window - 1) // window)
    if part < entries:
        box, first = divmod(box, (entries + part - 1) // part)
    if columns < inner:
        box, column = divmod(box, (inner + columns - 1) // columns)
    row, low, first, column = box * rows, low * window, first * part, column * columns
    last = min(row + rows, outer) - 1
    start = (row * length + low) * inner + column
    end = (last * length + min(low + window, length)) * inner
    index_start = (row * entries + first) * inner + column
    index_end = (last * entries + min(first + part, entries)) * inner
    if columns < inner:
        width, ahead = min(columns, inner - column), RUNS_AHEAD * inner
        targets = Runs(start, end, width, inner, ahead)
        return targets, Runs(index_start, index_end, width, inner, ahead), low
    targets = Runs(start, end, end - start, end - start, ENTRIES_AHEAD)
    return targets, Runs(index_start, index_end, run, run, ENTRIES_AHEAD), low


@helper
def slot_of(entry: int, at: int, stride: int, first_slots: Pointer, form: int) -> int:
    """The slot that an entry within range names from position `at` of a run."""
    if form == ONE_LINE:
        return entry
    return entry * stride + (at if form == ONE_ROW else first_slots[at])


@helper
def find_slots(
    index: Pointer,
    count: int,
    boxes: Boxes,
    low: int,
    stride: int,
    first_slots: Pointer,
    slots: Pointer,
) -> bool:
    """Writes the slots of `count` entries, and spare slots up to the end of the last vector.

    Targets outside the window get spare slots too. Tells whether an entry is out of range.
    """
    # Most entries need no wrapping and no window, and their products fit a quick multiplication.
    plain = count & -LANES if boxes.window == boxes.length and boxes.window | stride <= LOW else 0
    signs, last = splat(0, np.int64), splat(boxes.length - 1, np.int64)
    for i in range(0, plain, LANES):
        entry = cast(load(index, i), np.int64)
        signs |= entry | (last - entry)
        store(slots, i, (entry & LOW) * (stride & LOW) + load(first_slots, i))
    if any_lane(signs < 0):
        plain = 0

    spare = cast(lane_numbers(), np.int64) + spare_slot(boxes)
    bad = spare < 0
    for i in range(plain, count, LANES):
        entry = cast(load(index, i, count - i), np.int64)
        position = where(entry < 0, entry + boxes.length, entry)
        bad |= cast(position, np.uint64) >= boxes.length
        offset = position - low
        inside = (cast(offset, np.uint64) < boxes.window) & (lane_numbers() < count - i)
        store(slots, i, where(inside, offset * stride + load(first_slots, i), spare))
    return bool(any_lane(bad))


@helper
def spare_slot(boxes: Boxes) -> int:
    return boxes.rows * boxes.window * boxes.columns
