"""How the rows are shared out, and where the segments of a piece of them start."""

from typing import NamedTuple

from oprun.jit import LANES, Pointer, helper, lane_bits, load, lowest_bit, prefetch

MOST_PIECE_ROWS = 4096
ROOM_FOR_STARTS = MOST_PIECE_ROWS + 1
PANEL = 1024
WORD = 64
IDS_AHEAD = 512


class Layout(NamedTuple):
    """A task is a piece of the rows, in one panel of the columns."""

    rows: int
    width: int
    piece: int
    panels: int
    ahead: int
    """How far on to prefetch."""


@helper
def find_starts(ids: Pointer, first: int, stop: int, rows: int, starts: Pointer) -> int:
    """Lists the rows where the id changes, between `first` and `stop`, which are listed too.

    Returns the number of segments between them, or 0 if their ids do not rise from that of the row
    before (or from 0) to at most the last of all.
    """
    starts[0], count, previous = first, 1, ids[first]
    rises = 0 <= (ids[first - 1] if first else 0) <= previous
    for word in range(first + 1, stop, WORD):
        changes = 0
        for lane in range(0, WORD, LANES):
            at = word + lane
            prefetch(ids, at + IDS_AHEAD, LANES)
            changes |= lane_bits(load(ids, at, stop - at) != load(ids, at - 1, stop - at)) << lane
        while changes:
            row = starts[count] = word + lowest_bit(changes)
            rises &= ids[row] > previous
            changes, count, previous = changes & (changes - 1), count + 1, ids[row]
    starts[count] = stop
    return count if rises and previous <= ids[rows - 1] else 0


@helper
def _first_row_from(ids: Pointer, low: int, high: int, segment: int) -> int:
    """The first row whose id is at least `segment`."""
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if ids[middle] < segment else (low, middle)
    return low


@helper
def count_rows(ids: Pointer, low: int, high: int, segment: int) -> int:
    """At least 1, since ids that are out of order in another piece can hide the segment."""
    end = _first_row_from(ids, low, high, segment + 1)
    return max(end - _first_row_from(ids, low, high, segment), 1)
