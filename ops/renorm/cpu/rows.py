"""renorm of many short rows by their 1- or 2-norm, as of an embedding table.

The general kernel would spend longer on setting up each row than on its elements.
"""

import math

import numpy as np

from oprun.jit import (
    LANES,
    Pointer,
    Work,
    cast,
    kernel,
    load,
    multiply_add,
    prefetch,
    splat,
    stack,
    store,
    total,
    where,
)

LONGEST_ROW = {4: 32 * 1024, 8: 512}
"""By item size: a float32 row must stay in cache, and a running sum of float64 must be short."""
MOST_ROWS = 32
"""Rows whose norms are worked out together, so that their square roots and divisions overlap."""
BLOCK_ELEMENTS = 1024


@kernel
def renorm_rows(
    work: Work,
    x: Pointer,
    out: Pointer,
    rows: int,
    width: int,
    together: int,
    squares: bool,
    max_norm: float,
    limit: float,
    smallest: float,
) -> bool:
    """Gives up, returning True, on a factor below the `smallest` normal number of the dtype.

    Nothing is scaled before it is summed, so a sum that overflows ends that way too. One that
    underflows is far below any `max_norm` but 0.
    """
    factors = stack(np.float64, MOST_ROWS)
    ahead = together * width
    for block in work:
        start, count = block * ahead, min(together, rows - block * together)
        end = start + count * width
        for row in range(count):
            at, powers = start + row * width, splat(0, factors)
            for i in range(0, width, LANES):
                prefetch(out, at + i, LANES)
                values = cast(load(x, at + i, width - i), factors)
                powers = multiply_add(values, values, powers) if squares else powers + abs(values)
            factors[row] = total(powers)
        for row in range(count):
            norm = math.sqrt(factors[row]) if squares else factors[row]
            factor = factors[row] = where(norm > limit, max_norm / norm, 1.0)
            if factor < smallest:
                return True
        # A vector that reaches past its row is overwritten by the next.
        for row in range(count):
            factor = splat(factors[row], x)
            for at in range(start + row * width, start + (row + 1) * width, LANES):
                prefetch(x, at + ahead, LANES)
                store(out, at, load(x, at, end - at) * factor, end - at)
    return False
