"""The fastest plain copy, which is the speed limit of ops that only move memory."""

from collections.abc import Callable

import numpy as np

from oprun.core.tensors import ceil_div
from oprun.jit.compiler import kernel
from oprun.jit.memory import copy_bytes, load, prefetch, store, stream
from oprun.jit.outputs import aligned_bytes
from oprun.jit.threads import Launch, threads_for
from oprun.jit.values import LANES, Pointer, Work

PREFETCH_AHEAD = 512
_LIBRARY, _CACHED, _STREAMED = range(3)


@kernel
def _copy(work: Work, source: Pointer, target: Pointer, size: int, piece: int, way: int) -> None:
    for item in work:
        start, stop = item * piece, min((item + 1) * piece, size)
        if way == _LIBRARY:
            copy_bytes(target + start, source + start, 4 * (stop - start))
            continue
        for at in range(start, stop, LANES):
            prefetch(source, at + PREFETCH_AHEAD)
            if way == _STREAMED:
                stream(target, at, load(source, at))
            else:
                store(target, at, load(source, at))


def copies(nbytes: int) -> list[Callable[[], object]]:
    """Ways to read and write `nbytes` in all. Which is the fastest depends on size and machine."""
    size = ceil_div(nbytes, 2 * 4 * LANES) * LANES or LANES
    source, target = (aligned_bytes(4 * size).view(np.int32) for _ in range(2))
    source.fill(1)
    target.fill(0)

    def copy(way: int, pieces: int) -> Callable[[], object]:
        piece = ceil_div(size, pieces * LANES) * LANES
        return Launch(_copy, ceil_div(size, piece), nbytes, source, target, size, piece, way)

    threads = threads_for(nbytes)
    return [copy(_LIBRARY, threads), copy(_CACHED, 16 * threads), copy(_STREAMED, 16 * threads)]
