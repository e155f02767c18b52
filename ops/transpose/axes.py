"""A permutation reduced to its simplest form, for the CPU and GPU kernels alike."""

import math
from typing import NamedTuple

from oprun.core.tensors import Shape


class Axis(NamedTuple):
    """Strides are in bytes."""

    size: int
    source_stride: int
    target_stride: int


def merged_axes(shape: Shape, permutation: Shape, itemsize: int) -> list[Axis]:
    """The fewest axes that describe the move, in the target's order. The last counts bytes."""
    sizes = (*shape, itemsize)
    merged = [Axis(itemsize, 1, 1)]
    for dimension in reversed(permutation):
        size, stride, inner = sizes[dimension], math.prod(sizes[dimension + 1 :]), merged[0]
        if stride == inner.size * inner.source_stride:
            merged[0] = inner._replace(size=inner.size * size)
        elif size > 1:
            merged.insert(0, Axis(size, stride, inner.size * inner.target_stride))
    return merged
