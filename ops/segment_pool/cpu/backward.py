"""The kernel of segment_pool's gradient."""

import numpy as np

from oprun.jit import Pointer, Work, kernel, load, prefetch, stack, store, where, with_lanes
from oprun.jit.reductions import divide

from .borders import PANEL, ROOM_FOR_STARTS, Layout, count_rows, find_starts


@kernel
def hand_back(
    work: Work,
    out_grad: Pointer,
    ids: Pointer,
    x: Pointer,
    out: Pointer,
    x_grad: Pointer,
    layout: Layout,
    averages: bool,
    selects: bool,
    lanes: int,
) -> bool:
    """Returns True on bad ids. A vector that reaches past its row is overwritten by the next."""
    rows, width, piece, panels, ahead = layout
    upstream, terms, pooled = (
        with_lanes(out_grad, lanes),
        with_lanes(x, lanes),
        with_lanes(out, lanes),
    )
    starts, shares, winners = (
        stack(np.int64, ROOM_FOR_STARTS),
        stack(upstream, PANEL),
        stack(upstream, PANEL),
    )
    for task in work:
        first, left = task // panels * piece, task % panels * PANEL
        stop, columns = min(first + piece, rows), min(width - left, PANEL)
        segments = find_starts(ids, first, stop, rows, starts)
        if not segments:
            return True
        pooled_end = (ids[stop - 1] + 1) * width
        for at in range(segments):
            start, count, segment = starts[at], starts[at + 1] - starts[at], ids[starts[at]]
            if averages and (at == 0 or at == segments - 1):
                count = count_rows(ids, 0, rows, segment)
            for i in range(0, columns, lanes):
                source = segment * width + left + i
                prefetch(out_grad, source + 2 * width, lanes)
                share = load(upstream, source, pooled_end - source)
                store(shares, i, divide(share, count) if averages else share)
                if selects:
                    store(winners, i, load(pooled, source, pooled_end - source))
            for row in range(start * width + left, starts[at + 1] * width, max(width, 1)):
                room = stop * width - row if panels == 1 else columns
                for i in range(0, columns, lanes):
                    prefetch(x_grad, row + i + ahead, lanes)
                    share = load(shares, i)
                    if selects:
                        prefetch(x, row + i + ahead, lanes)
                        share = where(load(terms, row + i, room - i) == load(winners, i), share, 0)
                    store(x_grad, row + i, share, room - i)
    return False
