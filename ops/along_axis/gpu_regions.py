"""The regions of regions.cuh for a call's shapes."""

import math
from typing import Any, NamedTuple

import numpy as np

from oprun.cuda import Buffer, Card, Threshold, ceil_div
from oprun.tensors import Shape

TILE_TARGETS = Threshold(6144, lowered=4)
"""The targets in a tile, unless whole lines need more and there is room."""
TILE_COLUMNS = Threshold(8, lowered=2)
"""The fewest neighbouring lines that a tile should hold, so that it reads whole sectors."""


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


def whole(x: Shape, index: Shape, value: Shape, axis: int) -> dict[str, Any]:
    """Dimensions are merged where one stride serves both."""
    sizes: list[int] = []
    x_strides: list[int] = []
    value_strides: list[int] = []
    for dimension in reversed(range(len(index))):
        x_stride = 0 if dimension == axis else math.prod(x[dimension + 1 :])
        value_stride = math.prod(value[dimension + 1 :])
        if sizes and (x_stride, value_stride) == (sizes[-1] * x_strides[-1], sizes[-1] * value_strides[-1]):
            sizes[-1] *= index[dimension]
        elif index[dimension] > 1:
            sizes.append(index[dimension])
            x_strides.append(x_stride)
            value_strides.append(value_stride)
    return {
        "targets": math.prod(x),
        "sources": math.prod(index),
        "length": x[axis],
        "axis_stride": math.prod(x[axis + 1 :]),
        "rank": len(sizes),
        "index_shape": sizes,
        "x_strides": x_strides,
        "value_strides": value_strides,
    }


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
