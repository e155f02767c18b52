"""Shapes the tiles of kernels.cu. The named tuples mirror its structs."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from oprun.core.tensors import Shape, ceil_div
from oprun.cuda import PACK_BYTES

from ..axes import Axis, merged_axes

BANK_BYTES = 4
SHORTEST_RUN_BYTES = 64
"""The neighbours that a slab must cover at once, where the tile has as many."""
STRIP_SQUARES = 8
TILE_SQUARES_DOWN = 16

Extents = Mapping[Axis, int]
"""Of a tile or a slab, along each axis of the tensor."""


class GridAxis(NamedTuple):
    tiles: int
    source_stride: int
    target_stride: int
    last_extent: int
    extent: int


class Grid(NamedTuple):
    axes: Sequence[GridAxis]
    rank: int

    @property
    def tiles(self) -> int:
        return math.prod(axis.tiles for axis in self.axes)


class SlabAxis(NamedTuple):
    extent: int
    stride: int
    shared_stride: int
    grid_axis: int
    tile_extent: int


class Sweep(NamedTuple):
    axes: Sequence[SlabAxis]
    rank: int
    moving_axis: int
    step: int
    step_stride: int
    step_shared_stride: int


class Side(NamedTuple):
    """The source or the target."""

    order: Sequence[Axis]
    """From the contiguous axis outwards."""
    strides: Mapping[Axis, int]


class Move(NamedTuple):
    """A transpose in the widest words that stay together. Sizes and strides count words."""

    word_bytes: int
    source: Side
    target: Side


def simplify(shape: Shape, permutation: Shape, itemsize: int) -> Move:
    *outer, run = merged_axes(shape, permutation, itemsize)
    word = math.gcd(run.size, PACK_BYTES)
    axes = [Axis(size, source // word, target // word) for size, source, target in outer]
    if run.size > word:
        axes.append(Axis(run.size // word, 1, 1))
    source = {axis: axis.source_stride for axis in axes}
    target = {axis: axis.target_stride for axis in axes}
    return Move(word, *(Side(sorted(axes, key=s.__getitem__), s) for s in (source, target)))


def _grid(order: Sequence[Axis], tile: Extents, unit: int = 1) -> Grid:
    """Extents are given in multiples of `unit`."""
    axes = []
    for axis in order:
        size, source, target = axis
        extent = tile.get(axis, 1)
        tiles = ceil_div(size, extent)
        last = size - (tiles - 1) * extent
        axes.append(GridAxis(tiles, extent * source, extent * target, last // unit, extent // unit))
    axes[2:] = [axis for axis in axes[2:] if axis.tiles > 1]
    return Grid(axes, len(axes))


def _even(size: int, most: int) -> int:
    """The smallest extent that needs no more tiles than `most` does."""
    return ceil_div(size, ceil_div(size, most))


def plan_squares(move: Move, side: int, threads: int) -> tuple[Grid, int, int, int, int]:
    """The arguments of `transpose_squares`, for squares of `side` words."""
    across, down = move.source.order[0], move.target.order[0]
    columns, rows = across.size // side, down.size // side
    strip = columns if columns < 2 * STRIP_SQUARES else STRIP_SQUARES
    most_down = min(max(TILE_SQUARES_DOWN, threads // columns), threads // strip)
    tile_rows = _even(rows, most_down)
    tile = {across: threads // (strip * tile_rows) * strip * side, down: tile_rows * side}
    order = [across, down, *(axis for axis in move.target.order if axis not in tile)]
    return _grid(order, tile, side), strip, tile_rows, down.source_stride, across.target_stride


def _run(side: Side, extents: Extents) -> int:
    """The words that lie together on this side."""
    words = 1
    for axis in side.order:
        words *= extents[axis]
        if extents[axis] < axis.size:
            break
    return words


class TilePlanner(NamedTuple):
    move: Move
    threads: int
    steps: int
    shared_words: int

    def plan(self) -> tuple[Grid, Sweep, Sweep]:
        """The arguments of `transpose_tiles`."""
        tile = self._largest_tile()
        # Each side cuts one axis at most, and the grid lists those first.
        order = sorted(self.move.target.order, key=lambda axis: not 1 < tile[axis] < axis.size)
        reading = self._sweep(self.move.source, tile, order)
        return _grid(order, tile), reading, self._sweep(self.move.target, tile, order)

    def _largest_tile(self) -> Extents:
        """Lengthens the shorter of the two runs, for as long as the block can hold the tile."""
        tile = dict.fromkeys(self.move.source.order, 1)
        growing = [self.move.source, self.move.target]
        while growing:
            side = min(growing, key=lambda side: _run(side, tile))
            axis = next((axis for axis in side.order if tile[axis] < axis.size), None)
            if axis and self._fits(longer := tile | {axis: min(2 * tile[axis], axis.size)}):
                tile = longer
            else:
                growing.remove(side)
        evened = {axis: _even(axis.size, extent) for axis, extent in tile.items()}
        return evened if self._fits(evened) else tile

    def _fits(self, tile: Extents) -> bool:
        if math.prod(tile.values()) > self.threads * self.steps:
            return False
        return all(self._slab(side, tile) for side in (self.move.source, self.move.target))

    def _slab(self, side: Side, tile: Extents) -> tuple[Axis, Extents] | None:
        """The outermost axis that a slab can sweep the tile along, and that slab."""
        shortest_run = min(SHORTEST_RUN_BYTES // self.move.word_bytes, _run(side, tile))
        for moving in reversed(side.order):
            step = min(self.threads * tile[moving] // math.prod(tile.values()), tile[moving])
            slab = {**tile, moving: step}
            if step * self.steps >= tile[moving] > 1 and _run(side, slab) >= shortest_run:
                return moving, slab
        return None

    def _shared_strides(self, tile: Extents) -> dict[Axis, int]:
        """In the source's order. If there is room, the target's neighbours get different banks."""
        bank = max(BANK_BYTES // self.move.word_bytes, 1)
        run_axis = self.move.source.order[0]
        padded = next(axis for axis in self.move.target.order if axis != run_axis)
        for candidate in (padded, None):
            strides, words = {}, 1
            for axis in self.move.source.order:
                if axis == candidate:
                    words += (bank - words) % (2 * bank)
                strides[axis] = words
                words *= tile[axis]
            if words <= self.shared_words:
                break
        return strides

    def _sweep(self, side: Side, tile: Extents, grid_order: Sequence[Axis]) -> Sweep:
        found = self._slab(side, tile)
        assert found is not None
        moving, slab = found
        shared = self._shared_strides(tile)
        used = [axis for axis in side.order if tile[axis] > 1]
        axes = [
            SlabAxis(slab[a], side.strides[a], shared[a], grid_order.index(a), tile[a])
            for a in used
        ]
        step = slab[moving]
        strides = (step * side.strides[moving], step * shared[moving])
        return Sweep(axes, len(axes), used.index(moving), step, *strides)
