"""transpose on the CPU: one kernel that moves bytes, by the tables of `planning`."""

from typing import NamedTuple

import numpy as np

from oprun.core.kernel import Step, plans
from oprun.core.tensors import Meta, Shape
from oprun.jit import Launch, Pointer, Scratch, Work, copy_bytes, helper, kernel, prefetch
from oprun.jit.staging import PARCEL_BYTES, prefetch_ends, send
from oprun.jit.tiles import move_tile

from ..spec import inverse_permutation, permutation
from .planning import plan

BYTE = np.dtype(np.uint8)
RUNS_AHEAD = 3


class Counts(NamedTuple):
    """The lengths of a plan's tables, and of a run."""

    axes: int
    tiles: int
    lines_per_tile: int
    runs: int
    run: int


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


@helper
def _send_runs(
    target: Pointer, runs: Pointer, full: Pointer, n: Counts, sent: int, goal: int
) -> int:
    """Sends parcels of a staged block up to its byte `goal`, and tells how far it has come."""
    while sent < goal:
        number = int(np.int64(np.uint32(sent) // np.uint32(n.run)))
        start = sent - number * n.run
        stop = min(start + PARCEL_BYTES, n.run)
        send(target + runs[number], full + number * n.run, n.run, start, stop)
        if stop == n.run and number + RUNS_AHEAD < n.runs:
            prefetch_ends(target + runs[number + RUNS_AHEAD], n.run)
        sent += stop - start
    return sent


@kernel
def _transpose(
    work: Work,
    x: Pointer,
    out: Pointer,
    stage: Pointer,
    n: Counts,
    grid: Pointer,
    tiles: Pointer,
    row_starts: Pointer,
    column_starts: Pointer,
    lines: Pointer,
    runs: Pointer,
    item_size: int,
    rows: int,
    columns: int,
    packed: int,
) -> None:
    """With a `stage`, the next block is fetched and the last one sent while this one is moved."""
    size = n.runs * n.run
    pace, half, due, sent = size // n.tiles + 1, 0, out, size
    for block in work:
        source, target = _corner(grid, n.axes, block)
        into = out + target
        if stage is not None:
            into, full = stage + half, stage + (size - half)
            soon, line, goal = x + _corner(grid, n.axes, block + 1)[0], lines, 0
        for tile in range(0, 4 * n.tiles, 4):
            start, end = x + source + tiles[tile], into + tiles[tile + 1]
            if rows:
                down, across = row_starts + tiles[tile + 2], column_starts + tiles[tile + 3]
                move_tile(start, down, end, across, item_size, rows, columns, packed)
            else:
                copy_bytes(end, start, item_size)
            if stage is not None:
                for _ in range(n.lines_per_tile):
                    prefetch(soon, line[0])
                    line += 1
                goal = min(goal + pace, size)
                sent = _send_runs(due, runs, full, n, sent, goal)
        half, due, sent = size - half, out + target, 0
    if stage is not None:
        _send_runs(due, runs, stage + (size - half), n, sent, size)


def _plan(x: Meta, order: Shape) -> Step:
    blocks, *tables, run, tile = found = plan(x.shape, order, x.dtype.itemsize)
    tiles, runs = len(found.tiles), len(found.runs)
    counts = Counts(len(found.grid), tiles, len(found.lines) // tiles, runs, run)
    stage = Scratch(2 * runs * run, BYTE) if runs else None
    return Launch(_transpose, blocks, 2 * x.nbytes, stage, counts, *tables, *tile, dtype=BYTE)


@plans("transpose")
def transpose(x: Meta, out: Meta, axis: Shape) -> Step:
    return _plan(x, permutation(axis, x.ndim))


@plans("transpose_grad")
def transpose_grad(out_grad: Meta, x_grad: Meta, axis: Shape) -> Step:
    return _plan(out_grad, inverse_permutation(axis, out_grad.ndim))
