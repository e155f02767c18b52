"""The regions of regions.cuh for a call's shapes."""

import math
from typing import NamedTuple

import numpy as np

from oprun.core.tensors import Shape, ceil_div
from oprun.cuda import Buffer, Card, Threshold

TILE_TARGETS = Threshold(6144, lowered=4)
"""The targets in a tile, unless whole lines need more and there is room."""
TILE_COLUMNS = Threshold(8, lowered=2)
"""The fewest neighbouring lines that a tile should hold, so that it reads whole sectors."""
SLAB_TARGETS = Threshold(2**21, lowered=12)
"""So many targets, or their tally, stay in the second-level cache."""
SLAB_COLUMNS = Threshold(32, lowered=2)
"""A narrower slab would read memory in pieces that are too small."""


class Loop(NamedTuple):
    size: int
    in_index: int
    in_value: int
    in_x: int

    def continued(self, size: int) -> "Loop":
        """The loop whose every step is the whole of this one."""
        return Loop(size, *(stride * self.size for stride in self[1:]))


class Whole(NamedTuple):
    targets: int
    sources: int
    length: int
    axis_stride: int
    depth: int
    loops: list[Loop]


class Tiles(NamedTuple):
    outer: int
    length: int
    inner: int
    index_length: int
    outers_each: int
    stretch: int
    stretches: int
    across: int
    columns: int
    last_columns: int

    @property
    def blocks(self) -> int:
        return ceil_div(self.outer, self.outers_each) * self.stretches * self.across

    @property
    def targets(self) -> int:
        return self.outers_each * self.stretch * self.columns

    @property
    def sources(self) -> int:
        return self.outers_each * self.index_length * self.columns


def indices(index: Buffer) -> dict[str, Buffer | None]:
    return {"of_int32": None, "of_int64": None, f"of_{index.dtype.name}": index}


def whole(card: Card, x: Shape, index: Shape, value: Shape, axis: int) -> Whole:
    loops = _in_slabs(card, _loops(x, index, value, axis), x[axis])
    axis_stride = math.prod(x[axis + 1 :])
    return Whole(math.prod(x), math.prod(index), x[axis], axis_stride, len(loops), loops)


def _loops(x: Shape, index: Shape, value: Shape, axis: int) -> list[Loop]:
    """Innermost first, and merged where the next one only carries on."""
    loops: list[Loop] = []
    for dimension in reversed(range(len(index))):
        in_index, in_value, in_x = (
            math.prod(shape[dimension + 1 :]) for shape in (index, value, x)
        )
        loop = Loop(index[dimension], in_index, in_value, 0 if dimension == axis else in_x)
        if loops and loop == loops[-1].continued(loop.size):
            loops[-1] = loops[-1]._replace(size=loops[-1].size * loop.size)
        elif loop.size > 1:
            loops.append(loop)
    return loops


def _in_slabs(card: Card, loops: list[Loop], length: int) -> list[Loop]:
    """Finish one slab of columns before the next, so that the targets in use stay in the cache."""
    if len(loops) < 2 or loops[0].in_x == 0:
        return loops
    row, most = loops[0], card.limit(SLAB_TARGETS) // length
    widths = range(min(most, row.size), card.limit(SLAB_COLUMNS) - 1, -1)
    slab = row._replace(size=next((width for width in widths if row.size % width == 0), row.size))
    if slab == row:
        return loops
    return [slab, *loops[1:], slab.continued(row.size // slab.size)]


def tiles(card: Card, x: Shape, index: Shape, value: Shape, axis: int, room: int) -> Tiles | None:
    """Tiles of at most `room` targets, or None if the shapes do not allow tiles."""
    outer, length, inner = math.prod(x[:axis]), x[axis], math.prod(x[axis + 1 :])
    if value != index or index != (*x[:axis], index[axis], *x[axis + 1 :]):
        return None
    if card.index_type(math.prod(x), math.prod(index)) != np.int32:
        return None
    lines = max(card.limit(TILE_TARGETS) // max(length, index[axis]), 1)
    columns = min(max(lines, card.limit(TILE_COLUMNS)), inner)
    if columns * length > room:
        columns = min(max(room // length, card.limit(TILE_COLUMNS) // 2), columns)
    stretches = ceil_div(length, max(room // columns, 1))
    outers_each = max(min(lines, room // length) // inner, 1)
    across = ceil_div(inner, columns)
    return Tiles(
        outer=outer,
        length=length,
        inner=inner,
        index_length=index[axis],
        outers_each=outers_each,
        stretch=ceil_div(length, stretches),
        stretches=stretches,
        across=across,
        columns=columns,
        last_columns=inner - (across - 1) * columns,
    )
