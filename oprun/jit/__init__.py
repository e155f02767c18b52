"""The toolkit that CPU kernels are written with: Numba, on bare pointers and explicit vectors.

    @kernel
    def _double(work: Work, x: Pointer, out: Pointer, size: int) -> None:
        for block in work:
            at = block * LANES
            store(out, at, load(x, at, size - at) * 2, size - at)

    parallel(_double, ceil_div(x.size, LANES), x.nbytes + out.nbytes, x, out, x.size)

A `Launch` is the same call, prepared once to be made many times.

Nothing is bounds-checked, negative indices do not wrap, and a kernel cannot allocate. A `range` can
be gone through only once, and runs down only by a constant step. An integer `divide` by zero ends
the process, so bad data must not get that far.
"""

from oprun.jit import availability as availability
from oprun.jit.compiler import Const, helper, kernel
from oprun.jit.memory import (
    as_ranks,
    copy_bytes,
    gather,
    load,
    load_every,
    prefetch,
    stack,
    store,
    store_every,
    stream,
    with_lanes,
)
from oprun.jit.threads import Launch, Scratch, parallel, threads_for
from oprun.jit.values import CACHE_LINE, LANES, Pointer, Vector, Work
from oprun.jit.vectors import (
    any_lane,
    cast,
    every,
    lane_bits,
    lane_numbers,
    largest,
    lowest_bit,
    maximum,
    minimum,
    multiply_add,
    shuffle,
    splat,
    total,
    where,
)

__all__ = [
    "CACHE_LINE",
    "LANES",
    "Const",
    "Launch",
    "Pointer",
    "Scratch",
    "Vector",
    "Work",
    "any_lane",
    "as_ranks",
    "cast",
    "copy_bytes",
    "every",
    "gather",
    "helper",
    "kernel",
    "lane_bits",
    "lane_numbers",
    "largest",
    "load",
    "load_every",
    "lowest_bit",
    "maximum",
    "minimum",
    "multiply_add",
    "parallel",
    "prefetch",
    "shuffle",
    "splat",
    "stack",
    "store",
    "store_every",
    "stream",
    "threads_for",
    "total",
    "where",
    "with_lanes",
]
