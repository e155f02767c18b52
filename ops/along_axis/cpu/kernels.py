"""The gather and scatter kernels. Each returns True on meeting an index out of range.

Targets are visited one by one, which beats the gather instructions of most processors, and
meanwhile what comes next is prefetched. The common operations follow a run of the index as it
stands, up to the first entry that is negative or too large. For all else it is first checked and
turned into slots, a vector at a time.
"""

from typing import NamedTuple

import numpy as np

from oprun.jit import (
    LANES,
    Pointer,
    Work,
    cast,
    copy_bytes,
    helper,
    kernel,
    load,
    maximum,
    minimum,
    prefetch,
    splat,
    stack,
    store,
    where,
)
from oprun.jit.reductions import (
    ADD,
    MAXIMUM,
    MINIMUM,
    MULTIPLY,
    corrected,
    divide,
    divide_down,
    two_sum,
    wrap,
)

from .boxes import LONGEST_RUN, Boxes, Runs, find_slots, locate, slot_of, spare_slot

TAKE, ASSIGN, ADD_EXACTLY = range(MINIMUM + 1, MINIMUM + 4)
"""The last keeps what each addition loses: float64 has no wider type to accumulate in."""

CACHED_SLOTS = 256 * 1024
"""In a larger box, the slots of a run are prefetched so that their misses overlap."""


class Reduction(NamedTuple):
    operation: int
    averages: bool
    include_self: bool
    lowest: int
    highest: int


class Run(NamedTuple):
    entries: int
    length: int
    """Of the axis."""
    stride: int
    ahead: int


@helper
def _copy(source: Pointer, target: Pointer, count: int, ahead: int) -> None:
    """Converts `count` elements, and writes on to the end of the last vector."""
    prefetch(source, count - 1 + ahead)  # A run may end on one more cache line than it has vectors.
    for i in range(0, count, LANES):
        prefetch(source, i + ahead)
        store(target, i, load(source, i, count - i))


@helper
def _copy_box(tensor: Pointer, runs: Runs, slots: Pointer, columns: int) -> None:
    at = runs.start
    while at < runs.end:
        _copy(tensor + at, slots, runs.length, runs.ahead)
        at += runs.pitch
        slots += columns


@helper
def _fill(slots: Pointer, count: int, value: float) -> None:
    for i in range(0, count, LANES):
        store(slots, i, value, count - i)


@helper
def _abreast(targets: Runs, sources: Runs, at: int) -> int:
    """The target that is as far into the box as the source `at`; it paces prefetching."""
    return min(targets.start + at - sources.start, targets.end)


@helper
def _follow(
    operation: int,
    targets: Pointer,
    index: Pointer,
    terms: Pointer,
    run: Run,
    first_slots: Pointer,
    form: int,
    soon_read: Pointer,
    soon_written: Pointer,
) -> int:
    """Takes, assigns or adds the terms of whole vectors. Returns how many it has done."""
    widened = stack(targets, LANES)
    for start in range(0, run.entries & -LANES, LANES):
        prefetch(index, start + run.ahead, LANES)
        prefetch(terms, start + run.ahead, LANES)
        prefetch(soon_read, start, LANES)
        if operation != TAKE:
            prefetch(soon_written, start, LANES)
        if operation == ADD:
            store(widened, 0, load(terms, start))
        for lane in range(LANES):
            at = start + lane
            entry = cast(index[at], np.int64)
            if np.uint64(entry) >= np.uint64(run.length):
                return at
            slot = slot_of(entry, at, run.stride, first_slots, form)
            if operation == TAKE:
                terms[at] = targets[slot]
            elif operation == ASSIGN:
                targets[slot] = terms[at]
            else:
                targets[slot] += widened[lane]
    return run.entries & -LANES


@kernel
def take(
    work: Work,
    x: Pointer,
    index: Pointer,
    out: Pointer,
    panel: Pointer,
    boxes: Boxes,
    first_slots: Pointer,
    packs: bool,
    form: int,
) -> bool:
    """With `packs`, a box is first copied to `panel`: far-apart runs would evict each other."""
    slots = stack(first_slots, LONGEST_RUN)
    for box in work:
        targets, sources, _ = locate(boxes, box)
        line, stride = x + targets.start, boxes.inner
        if packs:
            line, stride = panel, boxes.columns
            _copy_box(x, targets, line, stride)
        at = sources.start
        while at < sources.end:
            count = min(sources.length, sources.end - at)
            prefetch(index, at + count - 1 + sources.ahead)
            soon = x + (_abreast(targets, sources, at) + targets.length)
            run = Run(count, boxes.length, stride, sources.ahead)
            done = _follow(TAKE, line, index + at, out + at, run, first_slots, form, soon, soon)
            if done < count:
                rest = (index + (at + done), count - done)
                if find_slots(*rest, boxes, 0, stride, first_slots + done, slots):
                    return True
                for i in range(count - done):
                    out[at + done + i] = line[slots[i]]
            at += sources.pitch
    return False


@helper
def _scatter(
    operation: int, totals: Pointer, lost: Pointer, slots: Pointer, terms: Pointer, count: int
) -> None:
    if operation == ADD:
        for i in range(count):
            totals[slots[i]] += terms[i]
    elif operation == ASSIGN:
        for i in range(count):
            totals[slots[i]] = terms[i]
    elif operation == ADD_EXACTLY:
        for i in range(count):
            slot = slots[i]
            totals[slot], loss = two_sum(totals[slot], terms[i])
            lost[slot] += loss
    elif operation == MULTIPLY:
        for i in range(count):
            totals[slots[i]] *= terms[i]
    else:
        for i in range(count):
            so_far, term = totals[slots[i]], terms[i]
            is_maximum = operation == MAXIMUM
            totals[slots[i]] = maximum(so_far, term) if is_maximum else minimum(so_far, term)


@kernel
def put(
    work: Work,
    value: Pointer,
    index: Pointer,
    x: Pointer,
    out: Pointer,
    room: Pointer,
    boxes: Boxes,
    first_slots: Pointer,
    reduction: Reduction,
    neutral: float,
    reads_x: bool,
    form: int,
    in_place: int,
) -> bool:
    """`room` has the totals, then the counts of a mean and the losses of a sum, if there are any.

    Values that are assigned to a box in one piece need none of those, and go `in_place`.
    """
    operation, averages, include_self, lowest, highest = reduction
    if in_place:
        operation, averages, include_self = ASSIGN, False, True
    capacity = spare_slot(boxes) + LANES
    counts, lost = room + capacity, room + capacity * (1 + averages)
    slots, terms = stack(first_slots, LONGEST_RUN), stack(room, LONGEST_RUN)
    follows = operation in (ADD, ASSIGN) and not averages and boxes.window == boxes.length
    for box in work:
        targets, sources, low = locate(boxes, box)
        totals = out + targets.start if in_place else room
        if in_place:
            for i in range(0, targets.length, LANES):
                left = targets.length - i
                store(totals, i, load(x, targets.start + i, left), left)
        elif reads_x:
            _copy_box(x, targets, totals, boxes.columns)
        else:
            _fill(totals, capacity, 0)
        _fill(counts, capacity * averages, 1)
        _fill(lost, capacity * (operation == ADD_EXACTLY), 0)

        # Sweep 0 clears the targets, where their own values must not count.
        for sweep in range(int(include_self), 2):
            for first in range(sources.start, sources.end, sources.pitch):
                count, done = min(sources.length, sources.end - first), 0
                prefetch(index, first + count - 1 + sources.ahead)
                if sweep and follows:
                    abreast = _abreast(targets, sources, first)
                    run = Run(count, boxes.length, boxes.columns, sources.ahead)
                    soon = (x + (abreast + targets.length * reads_x), out + abreast)
                    how = (totals, index + first, value + first, run, first_slots, form, *soon)
                    done = _follow(ADD, *how) if operation == ADD else _follow(ASSIGN, *how)
                at, count = first + done, count - done
                if not count:
                    continue
                if find_slots(
                    index + at, count, boxes, low, boxes.columns, first_slots + done, slots
                ):
                    return True
                if sweep:
                    _copy(value + at, terms, count, sources.ahead)
                else:
                    _fill(terms, count, neutral)
                for i in range(count * (spare_slot(boxes) > CACHED_SLOTS)):
                    prefetch(totals, slots[i])
                _scatter(operation if sweep else ASSIGN, totals, lost, slots, terms, count)
                for i in range(count * averages):
                    counts[slots[i]] = counts[slots[i]] + 1 if sweep else 0
        if in_place:
            continue

        at, slot = targets.start, 0
        while at < targets.end:
            for i in range(0, targets.length, LANES):
                prefetch(out, at + i + targets.ahead)
                result = load(totals, slot + i)
                if operation == ADD_EXACTLY:
                    result = corrected(result, load(lost, slot + i))
                if averages:
                    divisor = maximum(load(counts, slot + i), 1)
                    result = divide_down(wrap(result, lowest, highest), divisor)
                store(out, at + i, result, targets.length - i)
            at += targets.pitch
            slot += boxes.columns
    return False


@kernel
def put_grad(
    work: Work,
    out_grad: Pointer,
    index: Pointer,
    x: Pointer,
    value: Pointer,
    out: Pointer,
    x_grad: Pointer,
    value_grad: Pointer,
    shares: Pointer,
    boxes: Boxes,
    first_slots: Pointer,
    reduction: Reduction,
) -> bool:
    """Tallies the terms of each target, works out `x_grad`, and then hands each term its share.

    `shares` goes on with the tallies, a result for each target (its extreme, or a running product),
    and for each term of a product the product of those after it. So no product is ever divided.
    """
    operation, averages, include_self, _, _ = reduction
    selects, multiplies = MAXIMUM <= operation <= MINIMUM, operation == MULTIPLY
    spare = spare_slot(boxes)
    capacity = spare + LANES
    counts, results, later = shares + capacity, shares + 2 * capacity, shares + 3 * capacity
    slots, terms = stack(first_slots, LONGEST_RUN), stack(shares, LONGEST_RUN)
    for box in work:
        targets, sources, low = locate(boxes, box)
        runs = (sources.end - sources.start + sources.pitch - 1) // sources.pitch
        _fill(counts, capacity, -1)
        _fill(results, capacity * multiplies, 1)
        if selects:
            _copy_box(out, targets, results, boxes.columns)

        for run in range(runs - 1, -1, -1):
            at = sources.start + run * sources.pitch
            count = min(sources.length, sources.end - at)
            if find_slots(index + at, count, boxes, low, boxes.columns, first_slots, slots):
                return True
            _copy(value + at, terms, count * (selects or multiplies), -sources.ahead)
            for i in range(count - 1, -1, -1):
                prefetch(index, at + i - sources.ahead)
                slot = slots[i]
                wins = terms[i] == results[slot] if selects else True
                counts[slot] = maximum(counts[slot], 0) + wins
                if multiplies:
                    later[run * boxes.run + i] = results[slot]
                    results[slot] *= terms[i]

        at, slot = targets.start, 0
        while at < targets.end:
            for i in range(0, targets.length, LANES):
                prefetch(out_grad, at + i + targets.ahead)
                prefetch(x_grad, at + i + targets.ahead)
                lanes = targets.length - i
                own = share = g = cast(load(out_grad, at + i, lanes), shares)
                tally = load(counts, slot + i)
                counted = splat(include_self and operation != ASSIGN, shares)
                if selects or multiplies:
                    prefetch(x, at + i + targets.ahead)
                    own_term = cast(load(x, at + i, lanes), shares)
                    result = load(results, slot + i)
                    if selects:
                        counted = where(own_term == result, counted, 0)
                    else:
                        own = g * result
                        store(results, slot + i, where(include_self, own_term, 1))
                if selects or averages:
                    own = share = divide(g, maximum(tally + counted, 1))
                own = where(tally < 0, g, where(counted > 0, own, 0))
                store(shares, slot + i, share)
                store(x_grad, at + i, own, lanes)
            at += targets.pitch
            slot += boxes.columns

        for run in range(runs):
            at = sources.start + run * sources.pitch
            count = min(sources.length, sources.end - at)
            if find_slots(index + at, count, boxes, low, boxes.columns, first_slots, slots):
                return True
            if operation == ADD:
                next_box = _abreast(targets, sources, at) + targets.length
                for i in range(0, count, LANES):
                    prefetch(index, at + i + sources.ahead, LANES)
                    prefetch(out_grad, next_box + i, LANES)
                    prefetch(x_grad, next_box + i, LANES)
                    for lane in range(LANES):
                        terms[i + lane] = shares[slots[i + lane]]
            else:
                _copy(value + at, terms, count * (operation != ASSIGN), sources.ahead)
                for i in range(count):
                    prefetch(index, at + i + sources.ahead)
                    slot, term = slots[i], terms[i]
                    if multiplies:
                        terms[i] = shares[slot] * (results[slot] * later[run * boxes.run + i])
                        results[slot] *= term
                    else:
                        counts[slot] -= 1
                        wins = term == results[slot] if selects else counts[slot] == 0
                        terms[i] = where(wins, shares[slot], 0)
            if boxes.window == boxes.length:
                for i in range(0, count, LANES):
                    prefetch(value_grad, at + i + sources.ahead)
                    store(value_grad, at + i, load(terms, i), count - i)
                continue
            # The terms of this window are listed first, as a branch on each would be a gamble.
            listed = 0
            for i in range(count):
                slots[listed], listed = i, listed + (slots[i] < spare)
            for i in range(listed):
                value_grad[at + slots[i]] = terms[slots[i]]
    return False


@kernel
def copy(work: Work, source: Pointer, target: Pointer, nbytes: int, piece: int) -> None:
    for item in work:
        start = item * piece
        copy_bytes(target + start, source + start, min(piece, nbytes - start))
