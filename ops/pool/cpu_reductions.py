"""What a CPU kernel can make of a window. Each is compiled in as a constant."""

import numpy as np

from oprun.jit import Const, Vector, helper, where

AVERAGE = Const(0)
MAX = Const(1)
ARGMAX = Const(2)
"""The largest cell that is not NaN, and where it first occurs."""
FIND = Const(3)
"""Where a given value first occurs, or -1."""
SPREAD = Const(4)
"""The gradient of an average: over inverse windows, the sum of each cell over its own divisor."""

EMPTY_WINDOW_MAX = -float(np.finfo(np.float32).max)


@helper
def add_compensated(total: Vector, excess: Vector, term: Vector) -> tuple[Vector, Vector]:
    """Kahan's step: `excess` is what rounding has added to `total`, so errors do not pile up."""
    term = term - excess
    new_total = total + term
    excess = (new_total - total) - term
    # An infinite total has no rounding error, and must not turn into NaN.
    return new_total, where(abs(excess) < np.inf, excess, 0)


@helper
def beats(value: Vector, best: Vector) -> Vector:
    """Any number beats NaN."""
    return (value == value) & ~(value <= best)
