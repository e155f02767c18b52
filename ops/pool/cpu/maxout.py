"""maxout on the CPU: max pooling along the channels."""

import math

from oprun.core.kernel import Step, plans
from oprun.core.tensors import Meta, Shape, ceil_div
from oprun.jit import LANES, Launch, Pointer, Work, kernel, lane_numbers, load, store, where

from . import pooling
from .geometry import NO_AXIS, Geometry, quotient, tiling
from .reductions import MAX

ROW_GROUPS = 256
PIECE = 2048


def _geometry(shape: Shape, groups: int, axis: int) -> Geometry:
    """The groups lie end to end, so they can be dealt into rows of any length that divides them."""
    inner = math.prod(shape[2:]) if axis == 1 else 1
    count = math.prod(shape) // (groups * inner)
    per_row = next(n for n in range(ROW_GROUPS, 0, -1) if count % n == 0)
    return Geometry(count // per_row, NO_AXIS, NO_AXIS, tiling(per_row, groups), inner)


@plans("maxout")
def maxout(x: Meta, out: Meta, groups: int, axis: int) -> Step:
    return pooling.plan(_geometry(x.shape, groups, axis), MAX, x.dtype)


@kernel
def _route_to_first(
    work: Work,
    x: Pointer,
    out: Pointer,
    out_grad: Pointer,
    x_grad: Pointer,
    groups: int,
    inner: int,
) -> None:
    pieces = quotient(inner + PIECE - 1, PIECE)
    for item in work:
        group = quotient(item, pieces)
        start = (item - group * pieces) * PIECE
        for at in range(start, min(start + PIECE, inner), LANES):
            used = unmatched = lane_numbers() < min(inner - at, LANES)
            wanted = load(out, group * inner + at, used)
            upstream = load(out_grad, group * inner + at, used)
            for member in range(group * groups, (group + 1) * groups):
                first = unmatched & (load(x, member * inner + at, used) == wanted)
                store(x_grad, member * inner + at, where(first, upstream, 0), used)
                unmatched = unmatched & ~first


@plans("maxout_grad")
def maxout_grad(x: Meta, out: Meta, out_grad: Meta, x_grad: Meta, groups: int, axis: int) -> Step:
    g = _geometry(x.shape, groups, axis)
    if g.channels < LANES // 2 or x.size <= pooling.SMALL_CALL:
        return pooling.plan_max_grad(g, x.dtype)
    items = out.size // g.channels * ceil_div(g.channels, PIECE)
    return Launch(_route_to_first, items, 2 * (x.nbytes + out.nbytes), groups, g.channels)
