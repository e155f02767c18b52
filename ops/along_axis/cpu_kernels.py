"""The gather and scatter kernels. Each returns True on meeting an index out of range."""

from typing import NamedTuple

from oprun.jit import (
    LANES,
    Pointer,
    Work,
    cast,
    gather,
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

from .cpu_boxes import Boxes, Runs, locate, positions, slots_in_window

ASSIGN, ADD_EXACTLY = MINIMUM + 1, MINIMUM + 2
"""The latter keeps what each addition loses: float64 has no wider type to accumulate in."""


class Reduction(NamedTuple):
    operation: int
    averages: bool
    include_self: bool
    lowest: int
    highest: int


@helper
def _copy_in(tensor: Pointer, runs: Runs, slots: Pointer, columns: int) -> None:
    at = runs.start
    while at < runs.end:
        for i in range(0, runs.length, LANES):
            prefetch(tensor, at + i + runs.ahead)
            store(slots, i, load(tensor, at + i, runs.length - i))
        at += runs.pitch
        slots += columns


@helper
def _fill(slots: Pointer, count: int, value: int) -> None:
    for i in range(0, count, LANES):
        store(slots, i, value, count - i)


@helper
def _prefetch_entries(index: Pointer, tensor: Pointer, at: int) -> None:
    prefetch(index, at)
    prefetch(index, at + LANES // 2)
    prefetch(tensor, at)


@helper
def _next_box(targets: Runs, sources: Runs, at: int) -> int:
    """The target to prefetch when at this source: as far into the next box as `at` is in this."""
    return min(targets.start + at - sources.start, targets.end) + targets.length


@kernel
def take(
    work: Work,
    x: Pointer,
    index: Pointer,
    out: Pointer,
    boxes: Boxes,
    first_slots: Pointer,
    panel: Pointer,
    packs: bool,
) -> bool:
    """With `packs`, a box is first copied to `panel`: far-apart runs would evict each other."""
    for box in work:
        targets, sources, _ = locate(boxes, box)
        line, stride = x + targets.start, boxes.inner
        if packs:
            line, stride = panel, boxes.columns
            _copy_in(x, targets, line, stride)
        at = sources.start
        while at < sources.end:
            count = min(sources.length, sources.end - at)
            for i in range(0, count, LANES):
                _prefetch_entries(index, out, at + i + sources.ahead)
                prefetch(x, _next_box(targets, sources, at + i))
                position, bad = positions(index, at + i, count - i, boxes.length)
                if bad:
                    return True
                slots = position * stride + load(first_slots, i, count - i)
                store(out, at + i, gather(line, slots, LANES), count - i)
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
    else:
        for i in range(count):
            slot, term = slots[i], terms[i]
            if operation == ADD_EXACTLY:
                totals[slot], loss = two_sum(totals[slot], term)
                lost[slot] += loss
            elif operation == MULTIPLY:
                totals[slot] *= term
            elif operation == MAXIMUM:
                totals[slot] = maximum(totals[slot], term)
            else:
                totals[slot] = minimum(totals[slot], term)


@kernel
def put(
    work: Work,
    x: Pointer,
    index: Pointer,
    value: Pointer,
    out: Pointer,
    boxes: Boxes,
    first_slots: Pointer,
    totals: Pointer,
    capacity: int,
    reduction: Reduction,
    identity: float,
    reads_x: bool,
) -> bool:
    """`totals` goes on with the counts of a mean and the losses of a sum, if there are any."""
    operation, averages, include_self, lowest, highest = reduction
    counts, lost = totals + capacity, totals + capacity * (1 + averages)
    slots, terms = stack(first_slots, LANES), stack(totals, LANES)
    for box in work:
        targets, sources, low = locate(boxes, box)
        if reads_x:
            _copy_in(x, targets, totals, boxes.columns)
        else:
            _fill(totals, capacity, 0)
        _fill(counts, capacity * averages, 1)
        _fill(lost, capacity * (operation == ADD_EXACTLY), 0)

        # Sweep 0 clears the targets, where their own values must not count.
        for sweep in range(int(include_self), 2):
            at = sources.start
            while at < sources.end:
                count = min(sources.length, sources.end - at)
                for i in range(0, count, LANES):
                    _prefetch_entries(index, value, at + i + sources.ahead)
                    upcoming = _next_box(targets, sources, at + i)
                    prefetch(x, upcoming)
                    prefetch(out, upcoming - targets.length)
                    lanes = min(count - i, LANES)
                    position, bad = positions(index, at + i, lanes, boxes.length)
                    if bad:
                        return True
                    store(slots, 0, slots_in_window(boxes, position, load(first_slots, i), low)[0])
                    given = cast(load(value, at + i, lanes), totals)
                    store(terms, 0, where(sweep == 1, given, identity))
                    _scatter(operation if sweep else ASSIGN, totals, lost, slots, terms, lanes)
                    for lane in range(lanes if averages else 0):
                        counts[slots[lane]] = counts[slots[lane]] * sweep + sweep
                at += sources.pitch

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
    x: Pointer,
    index: Pointer,
    value: Pointer,
    out: Pointer,
    out_grad: Pointer,
    x_grad: Pointer,
    value_grad: Pointer,
    boxes: Boxes,
    first_slots: Pointer,
    shares: Pointer,
    capacity: int,
    reduction: Reduction,
) -> bool:
    """Tallies the terms of each target, works out `x_grad`, and then hands each term its share.

    `shares` goes on with the tallies, a result for each target (its extreme, or a running product),
    and for each term of a product the product of those after it. So no product is ever divided.
    """
    operation, averages, include_self, _, _ = reduction
    selects, multiplies = operation in (MAXIMUM, MINIMUM), operation == MULTIPLY
    # Without a tally, every target looks untouched, which for a plain sum comes to the same.
    tallies = operation != ADD or averages or not include_self
    counts, results, later = shares + capacity, shares + 2 * capacity, shares + 3 * capacity
    slots, terms = stack(first_slots, LANES), stack(shares, LANES)
    for box in work:
        targets, sources, low = locate(boxes, box)
        _fill(counts, capacity * tallies, -1)
        _fill(results, capacity * multiplies, 1)
        if selects:
            _copy_in(out, targets, results, boxes.columns)

        runs = (sources.end - sources.start + sources.pitch - 1) // sources.pitch
        for run in range(runs * tallies - 1, -1, -1):
            at = sources.start + run * sources.pitch
            count = min(sources.length, sources.end - at)
            for i in range((count - 1) // LANES * LANES, -1, -LANES):
                _prefetch_entries(index, index, at + i - sources.ahead)
                lanes = min(count - i, LANES)
                position, bad = positions(index, at + i, lanes, boxes.length)
                if bad:
                    return True
                store(slots, 0, slots_in_window(boxes, position, load(first_slots, i), low)[0])
                if selects or multiplies:
                    prefetch(value, at + i - sources.ahead)
                    store(terms, 0, load(value, at + i, lanes))
                for lane in range(lanes - 1, -1, -1):
                    slot = slots[lane]
                    wins = terms[lane] == results[slot] if selects else True
                    counts[slot] = maximum(counts[slot], 0) + wins
                    if multiplies:
                        later[run * boxes.run + i + lane] = results[slot]
                        results[slot] *= terms[lane]

        at, slot = targets.start, 0
        while at < targets.end:
            for i in range(0, targets.length, LANES):
                prefetch(out_grad, at + i + targets.ahead)
                prefetch(x_grad, at + i + targets.ahead)
                lanes = targets.length - i
                own = share = g = cast(load(out_grad, at + i, lanes), shares)
                if tallies:
                    tally = load(counts, slot + i)
                    counted = splat(include_self and operation != ASSIGN, shares)
                    if selects or multiplies:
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
            for i in range(0, count, LANES):
                _prefetch_entries(index, value_grad, at + i + sources.ahead)
                prefetch(out_grad, _next_box(targets, sources, at + i))
                lanes = min(count - i, LANES)
                position, bad = positions(index, at + i, lanes, boxes.length)
                if bad:
                    return True
                found, inside = slots_in_window(boxes, position, load(first_slots, i), low)
                inside &= lane_numbers() < lanes
                share = gather(shares, found, inside)
                if selects:
                    term = cast(load(value, at + i, lanes), shares)
                    share = where(term == gather(results, found, inside), share, 0)
                elif multiplies or operation == ASSIGN:
                    store(slots, 0, found)
                    store(terms, 0, share)
                    for lane in range(lanes):
                        slot = slots[lane]
                        if multiplies:
                            terms[lane] *= results[slot] * later[run * boxes.run + i + lane]
                            results[slot] *= value[at + i + lane]
                        else:
                            counts[slot] -= 1
                            terms[lane] = where(counts[slot] == 0, terms[lane], 0)
                    share = load(terms, 0)
                store(value_grad, at + i, share, inside)
    return False
