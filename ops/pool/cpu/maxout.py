"""maxout on the CPU: max pooling along the channels."""

import math

import numpy as np

from oprun.core.kernel import Step, plans
from oprun.core.tensors import Meta, ceil_div
from oprun.jit import (
    LANES,
    Const,
    Launch,
    Pointer,
    Scratch,
    Work,
    as_ranks,
    kernel,
    load,
    maximum,
    prefetch,
    store,
    where,
)
from oprun.jit.staging import is_worthwhile, send

from . import pooling
from .geometry import NO_AXIS, Geometry, quotient, tiling
from .reductions import MAX

ROW_GROUPS = 256
PIECE, STAGED_PIECE = 2048, 256
PREFETCH_AHEAD = 512
MOST_UNROLLED = 4


def _geometry(x: Meta, groups: int, inner: int) -> Geometry:
    """The groups lie end to end, so they can be dealt into rows of any length that divides them."""
    count = x.size // (groups * inner)
    per_row = next(n for n in range(ROW_GROUPS, 0, -1) if count % n == 0)
    return Geometry(count // per_row, NO_AXIS, NO_AXIS, tiling(per_row, groups), inner)


@kernel
def _reduce_rows(
    work: Work,
    x: Pointer,
    out: Pointer,
    stage: Pointer,
    size: int,
    piece: int,
    inner: int,
    groups: int,
) -> None:
    """A vector that reaches past its row is overwritten by the next."""
    for item in work:
        at = start = item * piece
        row, end = quotient(at, inner), min(start + piece, size)
        into = out if stage is None else stage + -start
        while at < end:
            cells, stop = as_ranks(x) + row * inner * (groups - 1), min((row + 1) * inner, end)
            for cell in range(at, stop, LANES):
                prefetch(into, cell + PREFETCH_AHEAD)
                result = load(cells, cell, size - cell)
                for member in range(1, groups):
                    result = maximum(load(cells, member * inner + cell, size - cell), result)
                store(as_ranks(into), cell, result, end - cell)
            at, row = stop, row + 1
        if stage is not None:
            send(out + start, stage, end - start, 0, end - start)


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
            used = inner - at
            wanted = load(out, group * inner + at, used)
            upstream = load(out_grad, group * inner + at, used)
            for member in range(group * groups, (group + 1) * groups):
                first = load(x, member * inner + at, used) == wanted
                store(x_grad, member * inner + at, where(first, upstream, 0), used)
                wanted = where(first, np.nan, wanted)  # No later member equals that.


def _has_long_rows(x: Meta, inner: int) -> bool:
    return inner >= LANES // 2 and x.size > pooling.SMALL_CALL


@plans("maxout")
def maxout(x: Meta, out: Meta, groups: int, axis: int) -> Step:
    inner = math.prod(x.shape[2:]) if axis == 1 else 1
    if not _has_long_rows(x, inner):
        return pooling.plan(_geometry(x, groups, inner), MAX, x.dtype)
    unrolls = groups <= MOST_UNROLLED and x.size >= pooling.MEDIUM_CALL
    nbytes, piece, stage = x.nbytes + out.nbytes, PIECE, None
    if is_worthwhile(nbytes):
        piece, stage = STAGED_PIECE, Scratch(STAGED_PIECE, x.dtype)
    arguments = (stage, out.size, piece, inner, Const(groups) if unrolls else groups)
    return Launch(_reduce_rows, ceil_div(out.size, piece), nbytes, *arguments)


@plans("maxout_grad")
def maxout_grad(x: Meta, out: Meta, out_grad: Meta, x_grad: Meta, groups: int, axis: int) -> Step:
    inner = math.prod(x.shape[2:]) if axis == 1 else 1
    if not _has_long_rows(x, inner):
        return pooling.plan_max_grad(_geometry(x, groups, inner), x.dtype)
    items = out.size // inner * ceil_div(inner, PIECE)
    return Launch(_route_to_first, items, 2 * (x.nbytes + out.nbytes), groups, inner)
