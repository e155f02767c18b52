"""transpose on the CPU: one kernel that moves bytes, by the tables of `planning`."""

import numpy as np

from oprun.core.kernel import Step, plans
from oprun.core.tensors import Meta, Shape
from oprun.jit import Launch, Pointer, Work, fence, helper, kernel, prefetch
from oprun.jit.tiles import move_tile

from ..spec import inverse_permutation, permutation
from .planning import plan

BYTE = np.dtype(np.uint8)
STREAMED_BYTES = 4 * 1024 * 1024
"""From this size on, target lines that lie far apart are written past the cache."""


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
    rank: int,
    tiles: Pointer,
    tile_count: int,
    lines: Pointer,
    line_count: int,
    item_size: int,
    rows: int,
    columns: int,
    source_pitch: int,
    target_pitch: int,
    streams: int,
) -> None:
    for block in work:
        source, target = _corner(grid, rank, block)
        next_source, next_target = _corner(grid, rank, block + 1)
        line = 0
        for tile in range(tile_count):
            # The next block is fetched in address order, at the pace at which this one is moved.
            while line * tile_count < (tile + 1) * line_count:
                prefetch(x, next_source + lines[2 * line])
                prefetch(out, next_target + lines[2 * line + 1])
                line += 1
            start, end = x + (source + tiles[2 * tile]), out + (target + tiles[2 * tile + 1])
            move_tile(start, source_pitch, end, target_pitch, item_size, rows, columns, streams)
    if streams:
        fence()


def _plan(x: Meta, order: Shape) -> Step:
    # An output of that size starts on a cache line.
    blocks, grid, tiles, lines, tile = plan(
        x.shape, order, x.dtype.itemsize, x.nbytes >= STREAMED_BYTES
    )
    tables = (grid, len(grid), tiles, len(tiles), lines, len(lines))
    return Launch(_transpose, blocks, 2 * x.nbytes, *tables, *tile, dtype=BYTE)


@plans("transpose")
def transpose(x: Meta, out: Meta, axis: Shape) -> Step:
    return _plan(x, permutation(axis, x.ndim))


@plans("transpose_grad")
def transpose_grad(out_grad: Meta, x_grad: Meta, axis: Shape) -> Step:
    return _plan(out_grad, inverse_permutation(axis, out_grad.ndim))
