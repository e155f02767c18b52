"""The second step of `separable`: the rows of the buffer, reduced across each window."""

from typing import NamedTuple

from oprun.jit import (
    Pointer,
    any_lane,
    gather,
    helper,
    lane_numbers,
    load,
    load_every,
    prefetch,
    splat,
    store,
    where,
)

from .down import Buffer
from .reductions import AVERAGE, FIND, MAX, PLAIN_TERMS, add, empty_sum, value_of
from .tiles import BY_WINDOW, GATHERED, NOWHERE

WRITE_AHEAD = 256


class Results(NamedTuple):
    """Those of a tile, which lie end to end."""

    start: int
    rows: int
    windows: int
    pitch: int


@helper
def reduce_across(
    buffer: Buffer,
    tables: tuple[Pointer, Pointer],
    results: Results,
    out: Pointer,
    mask: Pointer,
    soon: Pointer,
    reduction: int,
    stride: int,
    taps: int,
    channels: int,
    is_narrow: int,
) -> bool:
    """Meanwhile it fetches what will `soon` be read. Tells whether `FIND` seeks no maximum."""
    (values, places, weights, neutral), (firsts, counts) = buffer, tables
    sums, finds = reduction < MAX, reduction > MAX
    target, run = results.start, results.windows * channels
    end = target + results.rows * run
    if stride <= 0:
        run = channels if stride == BY_WINDOW else results.rows * run
    # Windows of a few channels that lie apart take a vector each.
    kept = channels if stride > 1 and channels > 1 else len(values)
    slot = window = 0
    while target < end:
        for at in range(0, 1 if is_narrow else run, kept):
            prefetch(out, target + at + WRITE_AHEAD, len(values))
            for _ in range(max(stride, 1)):
                prefetch(soon, 0, len(values))
                soon += kept
            result, place = splat(neutral, values), splat(NOWHERE, places)
            terms = empty_sum(splat(0, values))
            for tap in range(taps):
                if stride == BY_WINDOW and tap == counts[window]:
                    break
                if stride == GATHERED:
                    inside = load(counts, at) > tap
                    value = where(inside, gather(values + tap, firsts + at), neutral)
                    if finds:
                        candidate = where(inside, gather(places + tap, firsts + at), NOWHERE)
                elif stride > 1 and channels == 1:
                    value = load_every(values, slot + at * stride, tap, stride)
                    if finds:
                        candidate = load_every(places, slot + at * stride, tap, stride)
                else:
                    cell = firsts[window] + at if stride == BY_WINDOW else at * stride
                    value = load(values, slot + cell + tap * channels)
                    if finds:
                        candidate = load(places, slot + cell + tap * channels)
                if sums:
                    if taps > PLAIN_TERMS:
                        terms = add(terms, value)
                    result += value
                    continue
                if finds:
                    better = (value > result) | ((value == result) & (candidate < place))
                    place = where(better, candidate, place) if tap else candidate
                result = where(value > result, value, result) if tap else value

            if sums and taps > PLAIN_TERMS:
                result = value_of(terms)
            if reduction == AVERAGE:
                result = (
                    result * weights[window] if stride == BY_WINDOW else result * load(weights, at)
                )
            if reduction == FIND:
                wanted = load(out, target + at, end - target - at)
                if any_lane((lane_numbers(places) < min(run - at, kept)) & (wanted < result)):
                    return True
                place = where(wanted == result, place, -1)
            else:
                store(out, target + at, result, end - target - at)
            if finds:
                prefetch(mask, target + at + WRITE_AHEAD, len(values))
                store(mask, target + at, place, end - target - at)
        target, window = target + run, window + 1
        if stride != BY_WINDOW or window == results.windows:
            slot, window = slot + results.pitch, 0
    return False
