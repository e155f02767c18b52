"""segment_pool on a card. No launch depends on the ids' values, only on how many there are."""

import math
from pathlib import Path
from typing import NamedTuple

import numpy as np

from oprun.core.kernel import implements
from oprun.core.tensors import INDICES, DType, accumulator, ceil_div
from oprun.cuda import WARP, Buffer, Card, Template, Threshold, pack_length, power_of_two

from ..spec import SEGMENT_POOL

SOURCE = Path(__file__).with_name("kernels.cu")
OPS = {"SUM": "Sum", "MEAN": "Sum", "MAX": "Max", "MIN": "Min"}
SPREADS = {"SUM": "WHOLE", "MEAN": "SHARED_OUT", "MAX": "TO_EXTREMES", "MIN": "TO_EXTREMES"}


def _in_every_dtype(name: str, **values: list[str]) -> Template:
    def packed_or_single(T: DType, V: int, **_: str) -> bool:
        return V in (1, pack_length(T))

    return Template(SOURCE, name, packed_or_single, T=SEGMENT_POOL.dtypes, V=(1, 2, 4, 8), **values)


FIND_BOUNDS = Template(SOURCE, "find_bounds", Id=INDICES)
REDUCE_CHUNKS = _in_every_dtype("reduce_chunks", Op=list(OPS.values()))
REDUCE_SEGMENTS = _in_every_dtype("reduce_segments", Op=list(OPS.values()))
SPREAD_GRADIENT = _in_every_dtype("spread_gradient", HOW=list(SPREADS.values()))

THREADS = FIND_BOUNDS.constant("THREADS")
BATCH = FIND_BOUNDS.constant("BATCH")
LINE_BYTES = 128

SHORTEST_CHUNK = Threshold(64, lowered=2)
LANE_ROWS = Threshold(2 * BATCH, lowered=1)
"""A job gets another lane only if each is then left with this many rows."""


class Ids(NamedTuple):
    narrow: Buffer | None
    wide: Buffer | None


class Teams(NamedTuple):
    packs: int
    jobs: int
    lanes: int
    jobs_per_warp_log2: int

    @property
    def blocks(self) -> int:
        return ceil_div(self.jobs * self.lanes, THREADS)


def _ids(segment_ids: Buffer) -> Ids:
    return Ids(segment_ids, None) if segment_ids.dtype == np.int32 else Ids(None, segment_ids)


def _teams(card: Card, results: int, rows_each: int, width: int, dtype: DType) -> Teams:
    pack = pack_length(dtype, width)
    # The jobs of a warp should still cover a cache line, or all of a shorter row.
    side_by_side = min(width, LINE_BYTES // dtype.itemsize) // pack
    lanes = power_of_two(min(WARP // side_by_side, rows_each // card.limit(LANE_ROWS)))
    return Teams(width // pack, results * width // pack, lanes, (WARP // lanes).bit_length() - 1)


def _bounds(card: Card, segment_ids: Buffer, segments: int) -> Buffer:
    bounds, rows = card.empty((segments, 2), np.dtype(np.int64)), segment_ids.size
    card.fill(bounds, 0)
    kernel, blocks = FIND_BOUNDS(Id=segment_ids.dtype), ceil_div(rows, THREADS)
    card.launch(kernel, blocks, THREADS, segment_ids, bounds, rows)
    return bounds


def _reduce_chunks(card: Card, x: Buffer, ids: Ids, op: str, chunk: int, span: int) -> Buffer:
    count, width = x.shape[0] // chunk, math.prod(x.shape[1:])
    chunks = card.empty((count, width), accumulator(x.dtype))
    teams = _teams(card, count, chunk, width, x.dtype)
    kernel = REDUCE_CHUNKS(T=x.dtype, V=pack_length(x.dtype, width), Op=op)
    card.launch(kernel, teams.blocks, THREADS, x, ids, chunks, teams, chunk, span)
    return chunks


@implements("segment_pool")
def segment_pool(
    card: Card,
    x: Buffer,
    segment_ids: Buffer,
    out: Buffer,
    summed_ids: Buffer | None,
    pooltype: str,
) -> None:
    rows, segments = x.shape[0], out.shape[0]
    if x.size == 0:
        # Rows without values leave only counts to write, which a column of zeros has too.
        x, out = card.empty((rows,), x.dtype), card.empty((segments,), x.dtype)
        card.fill(x, 0)
    width, op = x.size // rows, OPS[pooltype]
    bounds = _bounds(card, segment_ids, segments)

    # With two levels of chunks, no thread has many more rows to go through than a chunk has.
    chunk = max(power_of_two(math.ceil(math.cbrt(rows))), card.limit(SHORTEST_CHUNK))
    fine = _reduce_chunks(card, x, _ids(segment_ids), op, chunk, span=chunk)
    coarse = _reduce_chunks(card, fine, _ids(segment_ids), op, chunk, span=chunk**2)

    teams = _teams(card, segments, rows // segments, width, x.dtype)
    kernel = REDUCE_SEGMENTS(T=x.dtype, V=pack_length(x.dtype, width), Op=op)
    buffers = (x, fine, coarse, bounds, out, summed_ids)
    card.launch(kernel, teams.blocks, THREADS, *buffers, teams, chunk.bit_length() - 1)


@implements("segment_pool_grad")
def segment_pool_grad(
    card: Card,
    x: Buffer,
    segment_ids: Buffer,
    out: Buffer,
    out_grad: Buffer,
    x_grad: Buffer,
    pooltype: str,
) -> None:
    width = x.size // x.shape[0]
    pack = pack_length(x.dtype, width)
    bounds = _bounds(card, segment_ids, out.shape[0]) if pooltype == "MEAN" else None
    compared = (x, out) if pooltype in ("MAX", "MIN") else (None, None)
    blocks = ceil_div(x.size // pack, THREADS * SPREAD_GRADIENT.constant("GRADIENT_BATCH"))
    kernel = SPREAD_GRADIENT(T=x.dtype, V=pack, HOW=SPREADS[pooltype])
    buffers = (*compared, out_grad, _ids(segment_ids), bounds, x_grad)
    card.launch(kernel, blocks, THREADS, *buffers, width // pack, x.size // pack)
