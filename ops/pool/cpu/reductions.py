"""What a CPU kernel can make of a window. Each is compiled in as a constant."""

from typing import TypeAlias

import numpy as np

from oprun.core.tensors import HALVES, DType
from oprun.jit import Const, Vector, helper, where
from oprun.jit.halves import LOWEST_RANK

# Those below MAX are sums, and those above it give places.
AVERAGE = Const(0)
SPREAD = Const(1)
"""The gradient of an average: over inverse windows, the sum of each cell over its own divisor."""
MAX = Const(2)
ARGMAX = Const(3)
"""The largest cell that is not NaN, and where it first occurs."""
FIND = Const(4)
"""Where a given value first occurs, or -1."""


def neutral(reduction: int, dtype: DType) -> float:
    """What changes no result. Kernels take the `MAX` of a half type `as_ranks`."""
    if reduction < MAX:
        return -0.0
    return LOWEST_RANK if reduction == MAX and dtype in HALVES else -np.inf


EMPTY_WINDOW_MAX = -float(np.finfo(np.float32).max)


@helper
def add_compensated(total: Vector, excess: Vector, term: Vector) -> tuple[Vector, Vector]:
    """Kahan's step: `excess` is what rounding has added to `total`, so errors do not pile up."""
    term = term - excess
    new_total = total + term
    excess = (new_total - total) - term
    # An infinite total has no rounding error, and must not turn into NaN.
    return new_total, where(abs(excess) < np.inf, excess, 0)


DEEPEST_OVERLAP = 27
"""So many terms can be added one after another within the error that a tree is allowed."""

PLAIN_TERMS = 16
Sum: TypeAlias = tuple[Vector, int, Vector, Vector]
"""The latest terms' plain sum, their number, and the compensated total and excess of the rest."""


@helper
def add(state: Sum, term: Vector) -> Sum:
    """As cheap as a plain sum while that is short, and as accurate as a tree when it is long."""
    latest, count, total, excess = state
    if count < PLAIN_TERMS:
        return latest + term, count + 1, total, excess
    total, excess = add_compensated(total, excess, latest)
    return term, 1, total, excess


@helper
def empty_sum(zeros: Vector) -> Sum:
    """Adding -0 changes nothing, so the compiler drops whatever a short sum does not use."""
    return zeros * -1, 0, zeros * -1, zeros


@helper
def value_of(state: Sum) -> Vector:
    latest, _, total, excess = state
    return total + (latest - excess)


@helper
def beats(value: Vector, best: Vector) -> Vector:
    """Any number beats NaN."""
    return (value == value) & ~(value <= best)
