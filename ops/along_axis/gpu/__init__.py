"""take_along_axis, put_along_axis and their gradients on CUDA."""

import enum
import math
from pathlib import Path
from typing import NamedTuple

import numpy as np

from oprun.core.kernel import implements
from oprun.core.tensors import INDICES, Shape, ceil_div, dtypes
from oprun.cuda import Buffer, Card, Template, Threshold

from ..spec import DTYPES
from . import regions

WORDS = {dtype.itemsize: dtype for dtype in dtypes("uint8 uint16 uint32 uint64")}

OWN_KERNELS = ("ASSIGN", "ADD")

TAKE_SOURCE, PUT_SOURCE = (Path(__file__).with_name(name) for name in ("take.cu", "put.cu"))
TAKE_DIRECTLY = Template(TAKE_SOURCE, "take_directly", W=WORDS.values(), Ix=INDICES)
TAKE_IN_TILES = Template(TAKE_SOURCE, "take_in_tiles", W=WORDS.values())
PUT_DIRECTLY = Template(PUT_SOURCE, "put_directly", T=DTYPES, GRADIENT=(False, True))
PUT_IN_TILES = Template(
    PUT_SOURCE,
    "put_in_tiles",
    T=DTYPES,
    GRADIENT=(False, True),
    R=("ANY", *OWN_KERNELS),
    where=lambda T, GRADIENT, R: R == "ANY" or not GRADIENT,
)

THREADS = TAKE_DIRECTLY.constant("THREADS")
PER_BLOCK = THREADS * TAKE_DIRECTLY.constant("IN_FLIGHT")

TILE_BYTES = Threshold(TAKE_IN_TILES.constant("TILE_BYTES"), lowered=96)
TABLE_BYTES = {"totals": 8, "extras": 8, "counts": 4}
"""For each target, in a tile's tally."""
SPARSE = 4
"""With more than so many targets to a source, staging them all costs more than it saves."""
REREADS = Threshold(6, lowered=0)
"""How often tiles may read each element, when every stretch of a line reads all its sources."""
LONE_TILE_SOURCES = 2**16
"""The most sources for one block, where tiles are too few to fill the card."""


class Reduce(enum.IntEnum):
    """As in put.cu, like `Phase`."""

    assign = 0
    add = 1
    mean = 2
    mul = multiply = 3
    amax = 4
    amin = 5


class Phase(enum.IntEnum):
    TALLY = 0
    WRITE_TARGETS = 1
    WRITE_SOURCES = 2


class Put(NamedTuple):
    """As in put.cu. The outputs are `by_target`, shaped like x, and `by_source`, like Value."""

    reduce: Reduce
    include_self: bool
    indices: dict[str, Buffer | None]
    x: Buffer | None
    value: Buffer | None
    by_target: Buffer
    out: Buffer | None = None
    out_grad: Buffer | None = None
    by_source: Buffer | None = None

    @property
    def is_gradient(self) -> bool:
        return self.out_grad is not None

    @property
    def tables(self) -> list[str]:
        """Those of the Tally in tally.cuh that the call needs."""
        gradient, reduce = self.is_gradient, self.reduce
        sums = reduce in (Reduce.add, Reduce.mean) and not gradient
        selects = reduce in (Reduce.amax, Reduce.amin)
        self_suffices = self.include_self and not gradient and (reduce is Reduce.add or selects)
        needs = {
            "totals": sums or selects or reduce is Reduce.mul,
            "extras": reduce is Reduce.mul or (sums and self.by_target.dtype == np.float64),
            "counts": not self_suffices,
        }
        return [name for name, needed in needs.items() if needed]


@implements("take_along_axis")
def take_along_axis(card: Card, x: Buffer, index: Buffer, out: Buffer, axis: int) -> None:
    word = WORDS[x.dtype.itemsize]
    shapes = (x.shape, index.shape, index.shape, axis % x.ndim)
    tensors = (x.view(word), regions.indices(index), out.view(word))
    tiles = regions.tiles(card, *shapes, room=card.limit(TILE_BYTES) // word.itemsize)
    if (
        tiles
        and tiles.stretches == 1
        and x.size <= SPARSE * index.size
        and _keep_card_busy(card, tiles)
    ):
        card.launch(TAKE_IN_TILES(W=word), tiles.blocks, THREADS, *tensors, tiles)
    else:
        kernel = TAKE_DIRECTLY(W=word, Ix=card.index_type(x.size, index.size))
        blocks = ceil_div(index.size, PER_BLOCK)
        card.launch(kernel, blocks, THREADS, *tensors, regions.whole(card, *shapes), loops=True)


@implements("take_along_axis_grad")
def take_along_axis_grad(
    card: Card, index: Buffer, out_grad: Buffer, x_grad: Buffer, axis: int
) -> None:
    if not index.size:
        return card.fill(x_grad, 0)
    put = Put(Reduce.add, True, regions.indices(index), None, out_grad, x_grad)
    _run(card, put, index.shape, out_grad.shape, axis)


@implements("put_along_axis")
def put_along_axis(
    card: Card,
    x: Buffer,
    index: Buffer,
    value: Buffer,
    out: Buffer,
    axis: int,
    reduce: str,
    include_self: bool,
) -> None:
    if not index.size:
        return card.copy(out, x)
    put = Put(Reduce[reduce], include_self, regions.indices(index), x, value, out)
    _run(card, put, index.shape, value.shape, axis)


@implements("put_along_axis_grad")
def put_along_axis_grad(
    card: Card,
    x: Buffer,
    index: Buffer,
    value: Buffer | None,
    out: Buffer | None,
    out_grad: Buffer,
    x_grad: Buffer,
    value_grad: Buffer,
    axis: int,
    reduce: str,
    include_self: bool,
) -> None:
    if value_grad.shape != index.shape:
        card.fill(value_grad, 0)
    if not index.size:
        return card.copy(x_grad, out_grad)
    if reduce == "add" and include_self and value_grad.shape == index.shape:
        card.copy(x_grad, out_grad)
        return take_along_axis(card, out_grad, index, value_grad, axis)
    indices = regions.indices(index)
    put = Put(Reduce[reduce], include_self, indices, x, value, x_grad, out, out_grad, value_grad)
    if reduce in ("assign", "add", "mean"):
        put = put._replace(x=None, value=None)  # the terms play no part, so need not be read
    _run(card, put, index.shape, value_grad.shape, axis)


def _keep_card_busy(card: Card, tiles: regions.Tiles) -> bool:
    return tiles.blocks >= card.multiprocessors or tiles.sources <= LONE_TILE_SOURCES


def _run(card: Card, put: Put, index: Shape, value: Shape, axis: int) -> None:
    x = put.by_target
    shapes = (x.shape, index, value, axis % x.ndim)
    room = card.limit(TILE_BYTES) // sum(TABLE_BYTES[table] for table in put.tables)
    tiles = regions.tiles(card, *shapes, room)
    most_reads = card.limit(REREADS) * max(x.size, math.prod(index))
    if tiles and _keep_card_busy(card, tiles) and tiles.sources * tiles.blocks <= most_reads:
        _run_in_tiles(card, put, tiles)
    else:
        _run_directly(card, put, regions.whole(card, *shapes))


def _run_in_tiles(card: Card, put: Put, tiles: regions.Tiles) -> None:
    tables = {"totals": 0, "extras": 0, "counts": -1, "words": 0}
    for table in put.tables:
        tables[table] = tables["words"]
        tables["words"] += ceil_div(tiles.targets * TABLE_BYTES[table], 8)
    name = put.reduce.name.upper()
    reduce = name if name in OWN_KERNELS and not put.is_gradient else "ANY"
    kernel = PUT_IN_TILES(T=put.by_target.dtype, GRADIENT=put.is_gradient, R=reduce)
    card.launch(kernel, tiles.blocks, THREADS, put, tiles, tables)


def _run_directly(card: Card, put: Put, whole: regions.Whole) -> None:
    tables = {table: card.empty((whole.targets,), WORDS[8]) for table in put.tables}
    for buffer in tables.values():
        card.fill(buffer, 0)
    tally = {table: tables.get(table) for table in TABLE_BYTES}
    phases = {Phase.TALLY: whole.sources, Phase.WRITE_TARGETS: whole.targets}
    if put.is_gradient:
        phases[Phase.WRITE_SOURCES] = whole.sources
    kernel = PUT_DIRECTLY(T=put.by_target.dtype, GRADIENT=put.is_gradient)
    for phase, count in phases.items():
        blocks = ceil_div(count, PER_BLOCK)
        card.launch(kernel, blocks, THREADS, put, whole, tally, phase, loops=True)
