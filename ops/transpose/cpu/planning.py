"""Cuts a transpose into blocks that suit the cache, and a block into tiles that suit registers.

A tile's columns are neighbours in the source, and its rows in the target. Either may run through
several short axes, so tables say where each row and column starts.

All blocks have one shape, and so do all tiles: the last one along an axis is moved back until it
fits, and writes some bytes a second time. So there are no edge cases, and one set of tables serves
every block.
"""

import functools
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from oprun.core.tensors import Array, Shape, ceil_div
from oprun.jit import CACHE_LINE, Const, machine, staging
from oprun.jit.tiles import NOT_PACKED, SHUFFLED_SIZES, SOURCE_PACKED, TARGET_PACKED

from ..axes import Axis, merged_axes

FEW_ITEMS = 4096
"""Up to so many go through the one general kernel, since another is not worth compiling."""
MOST_ROWS, MOST_COLUMNS = 32, 16
LONGEST_CONSTANT_COPY = 128
LONGEST_COPY = 4096
RUN_BYTES = 512
"""A block is read, and written, in runs of at least this length."""
BLOCK_BYTES = 32 * 1024
PAGE = 4096


class Tile(NamedTuple):
    """The constants of `move_tile`. A tile with no rows is a plain copy of any `item_size`."""

    item_size: int
    rows: int = Const(0)
    columns: int = Const(0)
    packed: int = Const(NOT_PACKED)


class Plan(NamedTuple):
    blocks: int
    grid: Array
    """A row for each axis with several blocks, the fastest first: their number, their extent, where
    the last one starts, and the two strides."""
    tiles: Array
    """Where each tile of a block starts in the source and in the target or stage, and its first
    row and column."""
    row_starts: Array
    column_starts: Array
    lines: Array
    """The cache lines of a block in the source that are to be prefetched: as many for each tile."""
    runs: Array
    """Where the unbroken runs of a block start in the target, if it is staged; else none."""
    run: int
    tile: Tile


def plan(shape: Shape, permutation: Shape, itemsize: int) -> Plan:
    axes, nbytes = merged_axes(shape, permutation, itemsize), math.prod(shape) * itemsize
    tile, down, across = _choose_tile(axes, nbytes)
    least = [1] * (len(axes) - 1) + [tile.item_size]
    for side, length in ((down, tile.rows), (across, tile.columns)):
        for at in side:
            least[at] = axes[at].size
        if side:
            inner = math.prod(least[at] for at in side[1:])
            least[side[0]] = min(length // math.gcd(length, inner), least[side[0]])
    block = _choose_block(axes, least)
    counts = [ceil_div(axis.size, extent) for axis, extent in zip(axes, block, strict=True)]
    grid = [
        (count, extent, axis.size - extent, axis.source_stride, axis.target_stride)
        for count, extent, axis in zip(counts, block, axes, strict=True)
        if count > 1
    ]
    # Scattered tiles write so slowly that they gain from a stage even where the cache has room.
    is_scattered = tile.rows and tile.packed == NOT_PACKED and tile.item_size < CACHE_LINE
    is_staged = staging.is_worthwhile((4 if is_scattered else 2) * nbytes)
    grid.sort(key=lambda row: row[3] if is_staged else row[4])

    in_source, in_target = [a.source_stride for a in axes], [a.target_stride for a in axes]
    in_stage = [math.prod(block[at + 1 :]) for at in range(len(block))]
    strides = (in_source, in_stage if is_staged else in_target)
    row_starts, column_starts = (
        _offsets([np.arange(block[at]) for at in side], [stride[at] for at in side])
        for side, stride in zip((down, across), strides, strict=True)
    )
    others = [at for at in range(len(axes)) if at not in (*down, *across)]
    origins = [_origins(block[at], least[at]) for at in others]
    source, target = (_offsets(origins, [stride[at] for at in others]) for stride in strides)
    row = _origins(len(row_starts), tile.rows or 1)[:, None]
    column = _origins(len(column_starts), tile.columns or 1)
    source = source[:, None, None] + column * tile.item_size
    target = target[:, None, None] + row * tile.item_size
    tiles = np.stack(np.broadcast_arrays(source, target, row, column), axis=-1).reshape(-1, 4)

    runs: Array = np.empty(0)
    lines, run = runs, 0
    if is_staged:
        (runs, run), lines = _runs(block, in_target), _lines(*_runs(block, in_source), len(tiles))
    offset = np.int32 if nbytes < 2**31 else np.int64
    tiles, row_starts, column_starts, lines, runs = (
        table.astype(offset) for table in (tiles, row_starts, column_starts, lines, runs)
    )
    tables = (np.array(grid, np.int64), tiles, row_starts, column_starts, lines, runs)
    return Plan(math.prod(counts), *tables, run, tile)


def _choose_tile(axes: Sequence[Axis], nbytes: int) -> tuple[Tile, list[int], list[int]]:
    """Also the axes that its rows and its columns run through, the slowest first."""
    item = axes[-1].size
    if item > LONGEST_CONSTANT_COPY or nbytes // item <= FEW_ITEMS:
        return Tile(ceil_div(item, ceil_div(item, LONGEST_COPY))), [], []
    if item in SHUFFLED_SIZES:
        high, wide = (min(machine.register_bytes() // item, n) for n in (MOST_ROWS, MOST_COLUMNS))
    else:
        high, wide = (8, 4) if item <= 32 else (2, 2)
    in_target = list(range(len(axes) - 1))[::-1]
    in_source = sorted(in_target, key=lambda at: axes[at].source_stride)
    down, across = in_target[:1], in_source[:1]

    def length(side: list[int]) -> int:
        return math.prod(axes[at].size for at in side)

    def fitted(side: list[int], most: int) -> int:
        return min(most, 1 << length(side).bit_length() - 1)

    # A narrow axis is taken whole where the tile then lies in one piece.
    if item in SHUFFLED_SIZES:
        rows, columns = fitted(down, high), fitted(across, wide)
        if in_target[1] in across and high != length(down) < 2 * columns and columns >= rows:
            return _constant(item, length(down), columns, TARGET_PACKED), down, across
        if in_source[1] in down and wide != length(across) < 2 * rows:
            rows = fitted(down, min(CACHE_LINE // item, MOST_ROWS))
            return _constant(item, rows, length(across), SOURCE_PACKED), down, across

    # A side takes in further axes while its last tile would repeat much of the one before.
    for _ in axes:
        for side, order, most in ((down, in_target, high), (across, in_source, wide)):
            following = order[len(side) : len(side) + 1]
            is_free = following and following[0] not in (*down, *across)
            if is_free and 8 * (-length(side) % most) > length(side):
                side[:0] = following
    # Lines a whole page apart evict each other, so none may be left half written.
    fills_lines = item in SHUFFLED_SIZES and axes[down[-1]].size * item % CACHE_LINE == 0
    if fills_lines and axes[across[-1]].target_stride % PAGE == 0:
        high = CACHE_LINE // item
    return _constant(item, fitted(down, high), fitted(across, wide), NOT_PACKED), down, across


def _constant(*fields: int) -> Tile:
    return Tile(*map(Const, fields))


def _choose_block(axes: Sequence[Axis], least: Sequence[int]) -> list[int]:
    """Along each axis, a multiple of `least` or else all."""
    shape = list(least)

    def lengthen_runs(strides: Sequence[int], run: int) -> None:
        for at, (axis, stride, step) in enumerate(zip(axes, strides, least, strict=True)):
            # Of the extents up to twice what is needed, the one whose last block repeats least.
            needed = max(ceil_div(run, stride * step), ceil_div(shape[at], step))
            most = ceil_div(axis.size, step)
            parts = range(max(most // needed, 1), max(most // (2 * needed), 1) - 1, -1)[:8]
            extents = [min(ceil_div(most, count) * step, axis.size) for count in parts]
            if run > stride * shape[at]:
                shape[at] = min(extents, key=lambda extent: ceil_div(axis.size, extent) * extent)

    source_strides = [axis.source_stride for axis in axes]
    target_strides = [axis.target_stride for axis in axes]
    lengthen_runs(source_strides, run := RUN_BYTES)
    lengthen_runs(target_strides, run)
    while math.prod(shape) < BLOCK_BYTES and run < BLOCK_BYTES:
        lengthen_runs(target_strides, run := 2 * run)
    return shape


def _origins(size: int, step: int) -> Array:
    return np.minimum(np.arange(0, size, step), size - step)


def _offsets(coordinates: Iterable[Array], strides: Iterable[int]) -> Array:
    """Of every combination of coordinates, in row-major order."""
    steps = map(np.multiply, coordinates, strides)
    return np.ravel(functools.reduce(np.add.outer, steps, np.zeros((), np.int64)))


def _runs(shape: Sequence[int], strides: Sequence[int]) -> tuple[Array, int]:
    """Where the unbroken runs of a block start, in rising order, and their length."""
    run, coordinates, steps = 1, [], []
    for stride, extent in sorted(zip(strides, shape, strict=True)):
        if stride == run:
            run *= extent
        else:
            coordinates.append(np.arange(extent))
            steps.append(stride)
    return _offsets(coordinates[::-1], steps[::-1]), run


def _lines(runs: Array, run: int, tiles: int) -> Array:
    """An offset into each cache line of these runs, however aligned: as many for each tile."""
    lines = np.add.outer(runs, np.append(np.arange(0, run, CACHE_LINE), run - 1)).ravel()
    count = ceil_div(len(lines), tiles) * tiles
    return np.take(lines, np.arange(count) * len(lines) // count)
