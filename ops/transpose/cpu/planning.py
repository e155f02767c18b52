"""Cuts a transpose into blocks that suit the cache, and a block into tiles that suit registers.

All blocks have one shape, and so do all tiles: the last one along an axis is moved back until it
fits, and writes some bytes a second time. So there are no edge cases, and one table of offsets
serves every block.
"""

import functools
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from oprun.core.tensors import Array, Shape, ceil_div
from oprun.jit import CACHE_LINE, Const

from ..axes import Axis, merged_axes

FEW_ITEMS = 4096
"""Up to so many go through the one general kernel, since another is not worth compiling."""
LONGEST_SIDE = 16
LONGEST_CONSTANT_COPY = 128
LONGEST_COPY = 4096
RUN_BYTES = 512
"""A block is read, and written, in runs of at least this length."""
BLOCK_BYTES = 16 * 1024
CACHED_BYTES = 3 * 1024 * 1024
"""A tensor up to this size is likely in some cache, where prefetching costs more than it saves."""
STREAMED_ROWS = 16
"""Rows of the source that are read side by side, which the processor can still follow unaided."""


class Tile(NamedTuple):
    """The arguments of `move_tile`."""

    item_size: int
    rows: int = Const(1)
    columns: int = Const(1)
    source_pitch: int = 0
    target_pitch: int = 0
    streams: int = Const(False)


class Plan(NamedTuple):
    blocks: int
    grid: Array
    """A row for each axis with several blocks, the fastest first: their number, their extent, where
    the last one starts, and the two strides."""
    tiles: Array
    """Where each tile of a block starts, in the source and in the target."""
    lines: Array
    """The cache lines of a block, in the source and in the target."""
    tile: Tile


def plan(shape: Shape, permutation: Shape, itemsize: int, may_stream: bool) -> Plan:
    axes = merged_axes(shape, permutation, itemsize)
    tile, tile_shape = _choose_tile(axes, may_stream)
    block_shape = _choose_block(axes, tile_shape, tile.streams)
    counts = [ceil_div(axis.size, extent) for axis, extent in zip(axes, block_shape, strict=True)]
    grid = [
        (count, extent, axis.size - extent, axis.source_stride, axis.target_stride)
        for count, extent, axis in zip(counts, block_shape, axes, strict=True)
        if count > 1
    ]
    grid.sort(key=lambda row: row[3] if tile.streams else row[4])
    origins = list(map(_origins, block_shape, tile_shape))
    strides = [axis.source_stride for axis in axes], [axis.target_stride for axis in axes]
    tiles = np.column_stack([_offsets(origins, side) for side in strides])
    lines = np.empty((0, 2), np.int64)
    # Prefetches would compete with streamed writes for the same few buffers.
    if grid and not tile.streams and math.prod(shape) * itemsize > CACHED_BYTES:
        sides = [_lines(block_shape, side) for side in strides]
        lines = np.column_stack([np.resize(side, max(map(len, sides))) for side in sides])
    return Plan(math.prod(counts), np.array(grid, np.int64), tiles, lines, tile)


def _choose_tile(axes: Sequence[Axis], may_stream: bool) -> tuple[Tile, list[int]]:
    item = axes[-1].size
    shape = [1] * (len(axes) - 1) + [min(item, LONGEST_COPY)]
    if item > LONGEST_CONSTANT_COPY or math.prod(axis.size for axis in axes[:-1]) <= FEW_ITEMS:
        return Tile(shape[-1]), shape
    if item not in (1, 2, 4, 8):
        return Tile(Const(item)), shape
    # A tile's rows are contiguous in the source, and its columns in the target.
    across_at = next(at for at, axis in enumerate(axes) if axis.source_stride == item)
    down, across = axes[-2], axes[across_at]
    longest = min(LONGEST_SIDE, CACHE_LINE // item)
    rows, columns = (min(longest, 1 << axis.size.bit_length() - 1) for axis in (down, across))
    source_pitch, target_pitch = down.source_stride, across.target_stride
    streams = (
        may_stream
        and target_pitch > RUN_BYTES
        and down.size * item % CACHE_LINE == 0
        and columns == longest
    )
    if streams:
        rows = CACHE_LINE // item
    # A narrow axis is taken whole where the tile then lies in one piece.
    elif down.size < 2 * columns and target_pitch == down.size * item and columns >= rows:
        rows, target_pitch = down.size, Const(target_pitch)
    elif across.size < 2 * rows and source_pitch == across.size * item:
        columns, source_pitch = across.size, Const(source_pitch)
    shape[-2], shape[across_at] = rows, columns
    pitches = (source_pitch, target_pitch)
    return Tile(Const(item), Const(rows), Const(columns), *pitches, Const(streams)), shape


def _choose_block(axes: Sequence[Axis], tile_shape: Sequence[int], streams: int) -> list[int]:
    shape = list(tile_shape)

    def lengthen_runs(strides: Sequence[int], run: int) -> None:
        for at, (axis, stride, step) in enumerate(zip(axes, strides, tile_shape, strict=True)):
            # Equal parts keep the overlap of the last one small.
            tiles = ceil_div(axis.size, step)
            parts = max(tiles // ceil_div(run, stride * step), 1)
            shape[at] = max(shape[at], min(ceil_div(tiles, parts) * step, axis.size))

    source_strides = [axis.source_stride for axis in axes]
    target_strides = [axis.target_stride for axis in axes]
    lengthen_runs(source_strides, run := BLOCK_BYTES if streams else RUN_BYTES)
    lengthen_runs(target_strides, STREAMED_ROWS * axes[-1].size if streams else RUN_BYTES)
    while math.prod(shape) < BLOCK_BYTES and run < BLOCK_BYTES:
        lengthen_runs(target_strides, run := 2 * run)
    return shape


def _origins(size: int, step: int) -> Array:
    return np.minimum(np.arange(0, size, step), size - step)


def _offsets(coordinates: Iterable[Array], strides: Iterable[int]) -> Array:
    """Of every combination of coordinates, in row-major order."""
    steps = map(np.multiply, coordinates, strides)
    return np.ravel(functools.reduce(np.add.outer, steps))


def _lines(shape: Sequence[int], strides: Sequence[int]) -> Array:
    """An offset into each cache line of a block, however it is aligned, in rising order."""
    run, outer = 1, []
    for stride, extent in sorted(zip(strides, shape, strict=True)):
        if stride == run:
            run *= extent
        else:
            outer.append((np.arange(extent), stride))
    along_run = np.append(np.arange(0, run, CACHE_LINE), run - 1)
    return _offsets(*zip(*outer[::-1], (along_run, 1), strict=True))
