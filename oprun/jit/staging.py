"""Writes a large result past the cache, so that memory is not read only to be overwritten.

A kernel fills a small stage in place of a piece of its result, and sends it off a little at a time,
between its reads. With much at once, reading and writing would only take turns.
"""

from oprun.jit.compiler import helper
from oprun.jit.memory import as_lines, copy_bytes, item_size, load, prefetch, stream, to_line
from oprun.jit.values import CACHE_LINE, Pointer

STAGED_BYTES = 24 * 1024**2
"""A call that moves less will likely find its result in the cache."""
PARCEL_BYTES = 512
"""What is best sent at a time."""


def is_worthwhile(nbytes: int) -> bool:
    return nbytes >= STAGED_BYTES


@helper
def send(target: Pointer, stage: Pointer, size: int, start: int, stop: int) -> None:
    """Copy the part from `start` to `stop` of `size` elements.

    Both borders move on to the next cache line, so only the ends of the whole go through the cache.
    """
    to, source, itemsize = as_lines(target), as_lines(stage), item_size(target)
    end, low = size * itemsize, start * itemsize
    head = min(to_line(to), end)
    tail = end - (end - head) % CACHE_LINE
    for at in range(low + to_line(to + low), min(stop * itemsize, tail), CACHE_LINE):
        stream(to, at, load(source, at))
    if start == 0 and head:
        copy_bytes(to, source, head)
    if stop >= size and tail < end:
        copy_bytes(to + tail, source + tail, end - tail)


@helper
def prefetch_ends(target: Pointer, size: int) -> None:
    """The lines that `send` will write only in part, and would otherwise wait for."""
    if to_line(target):
        prefetch(target, 0)
    if to_line(target + size):
        prefetch(target, size)
