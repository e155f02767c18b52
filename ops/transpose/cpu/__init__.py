"""transpose on the CPU: one kernel that moves bytes, by the tables of `planning`."""

import numpy as np

from oprun.core.kernel import Step, plans
from oprun.core.tensors import Meta, Shape
from oprun.jit import (
    Launch,
    Pointer,
    Work,
    copy_bytes,
    fence,
    helper,
    kernel,
    prefetch,
)
from oprun.jit.tiles import move_tile

from ..spec import inverse_permutation, permutation
from .planning import plan

BYTE = np.dtype(np.uint8)


@helper
def _corner(grid: Pointer, rank: int, block: int) -> tuple[int, int]:
    """Where a block starts in the source and in the target."""
    source = target = 0
    for axis in range(rank):
        row = grid + 5 * axis
        start = min(block % row[0] * row[1], row[2])
        block //= row[0]
        source += start * row[3]
        target += start * row[4]
    return source, target


@kernel
def _transpose(
    work: Work,
    x: Pointer,
    out: Pointer,
    grid: Pointer,
    tiles: Pointer,
    row_starts: Pointer,
    column_starts: Pointer,
    lines: Pointer,
    rank: int,
    tile_count: int,
    lines_per_tile: int,
    item_size: int,
    rows: int,
    columns: int,
    packed: int,
    streams: int,
) -> None:
    for block in work:
        source, target = _corner(grid, rank, block)
        next_source, next_target = _corner(grid, rank, block + 1)
        line = lines
        for tile in range(0, 4 * tile_count, 4):
            # The next block is fetched in address order, at the pace at which this one is moved.
            for _ in range(lines_per_tile):
                prefetch(x + next_source, line[0])
                prefetch(out + next_target, line[1])
                line += 2
            start, end = x + source + tiles[tile], out + target + tiles[tile + 1]
            if rows:
                down, across = row_starts + tiles[tile + 2], column_starts + tiles[tile + 3]
                move_tile(start, down, end, across, item_size, rows, columns, packed, streams)
            else:
                copy_bytes(end, start, item_size)
    if streams:
        fence()


def _plan(x: Meta, order: Shape) -> Step:
    blocks, *tables, tile = found = plan(x.shape, order, x.dtype.itemsize)
    counts = (len(found.grid), len(found.tiles), len(found.lines) // len(found.tiles))
    return Launch(_transpose, blocks, 2 * x.nbytes, *tables, *counts, *tile, dtype=BYTE)


@plans("transpose")
def transpose(x: Meta, out: Meta, axis: Shape) -> Step:
    return _plan(x, permutation(axis, x.ndim))


@plans("transpose_grad")
def transpose_grad(out_grad: Meta, x_grad: Meta, axis: Shape) -> Step:
    return _plan(out_grad, inverse_permutation(axis, out_grad.ndim))
