"""Chooses and launches the kernels of forward.cu, for every op that reduces windows."""

import enum
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from oprun.core.tensors import FLOATS, INDICES, DType, ceil_div
from oprun.cuda import PACK_BYTES, WARP, Buffer, Card, Template, Threshold
from oprun.cuda.template import Instance

from .windows import AXES, INT32, PLAIN_TERMS, Axis, Lanes, Windows, lanes_ship


class Kind(enum.StrEnum):
    """As in folds.cuh."""

    MAX = "Kind::MAX"
    MEAN = "Kind::MEAN"
    MAX_WITH_MASK = "Kind::MAX_WITH_MASK"
    FIRST_MATCH = "Kind::FIRST_MATCH"


class Results(NamedTuple):
    out: Buffer | None = None
    mask: Buffer | None = None
    wanted: Buffer | None = None
    matches: Buffer | None = None


class _Tiles(NamedTuple):
    all_rows: int
    rows: int
    across: int
    columns: int
    packs: int


SOURCE = Path(__file__).with_name("forward.cu")
POOL_LANES = Template(
    SOURCE,
    "pool_lanes",
    T=FLOATS,
    K=Kind,
    N=(1, 2, 4, 8),
    PACKED=(False, True),
    Ix=INDICES,
    where=lambda K, **rest: lanes_ship(**rest) and not (rest["PACKED"] and K is Kind.MAX_WITH_MASK),
)
POOL_RUNS = Template(SOURCE, "pool_runs", T=FLOATS, K=Kind)
POOL_TILES = Template(SOURCE, "pool_tiles", T=FLOATS, K=Kind, ALIGNED=(False, True))
MERGE_PARTS = Template(SOURCE, "merge_parts", T=FLOATS, K=Kind, Ix=INDICES)

THREADS = POOL_LANES.constant("THREADS")
IN_FLIGHT = POOL_LANES.constant("IN_FLIGHT")
TILE_PLANES = POOL_TILES.constant("TILE_PLANES")
TILE_THREADS = POOL_TILES.constant("TILE_PACKS")

STATE_WORDS = 2
"""The 8-byte words that hold any kind's state."""
MEMBER_PACKS = 8
"""The packs of a run that repay a thread for finding its window."""
WIDE_WINDOW = Threshold(16, lowered=1)
"""A window that adds more cells than this to its neighbour's is read as runs of packs."""
TILE_PACKS = Threshold(TILE_THREADS, lowered=3)
PART_LOADS = Threshold(32, lowered=1)
"""The fewest loads that make a part of a window worth a thread."""
THREADS_PER_MULTIPROCESSOR = 8192
"""Enough for several waves, so that the last one matters little."""


def pool(card: Card, kind: Kind, x: Buffer, windows: Windows, results: Results) -> None:
    """Reduce every window of `x` into those of `results` that `kind` uses."""
    launcher = _Launcher(card, kind, x, windows, results)
    if windows.inner > 1 or windows.index_type(card) != INT32:
        return launcher.by_lanes()
    *upper, width = windows.axes
    if min(width.extent(), width.step // width.scale) > card.limit(WIDE_WINDOW):
        return launcher.by_runs()
    terms = math.prod(axis.extent() for axis in upper) + width.extent()
    if terms <= card.limit(PLAIN_TERMS) and x.nbytes % PACK_BYTES == 0:
        return launcher.by_tiles()
    return launcher.by_lanes()


@dataclass
class _Launcher:
    card: Card
    kind: Kind
    x: Buffer
    windows: Windows
    results: Results

    @property
    def index_type(self) -> DType:
        return self.windows.index_type(self.card)

    @property
    def pack(self) -> int:
        return PACK_BYTES // self.x.dtype.itemsize

    @property
    def outputs(self) -> int:
        return self.windows.planes * self.windows.out_plane_size

    @property
    def ample_threads(self) -> int:
        return self.card.multiprocessors * THREADS_PER_MULTIPROCESSOR

    def by_lanes(self) -> None:
        lanes = self.windows.lanes(self.card, self.x.dtype)
        jobs = lanes.jobs(self.windows.out_plane_size)
        parts = self._parts(jobs, cells_per_load=1)
        kernel = POOL_LANES(
            T=self.x.dtype, K=self.kind, N=lanes.each, PACKED=lanes.packed, Ix=self.index_type
        )
        self._launch(kernel, jobs * parts["count"], self._pool(lanes), parts, jobs)
        self._merge(parts)

    def by_runs(self) -> None:
        team = _team(ceil_div(self.windows.axes[-1].extent(), self.pack * MEMBER_PACKS))
        parts = self._parts(self.outputs * team, cells_per_load=team * self.pack)
        kernel = POOL_RUNS(T=self.x.dtype, K=self.kind)
        threads = self.outputs * parts["count"] * team
        self._launch(kernel, threads, self._pool(), parts, self.outputs, team)
        self._merge(parts)

    def by_tiles(self) -> None:
        width, lanes = self.windows.axes[-1], self.windows.across_planes(TILE_PLANES)
        all_rows = lanes.jobs(self.windows.out_plane_size) // width.out_length
        columns, packs = _tile_width(width, self.pack, self.card.limit(TILE_PACKS))
        rows = max(self.card.limit(TILE_PACKS) // packs, 1)
        across = ceil_div(width.out_length, columns)
        tiles = _Tiles(all_rows, rows, across, columns, packs)
        kernel = POOL_TILES(T=self.x.dtype, K=self.kind, ALIGNED=width.length % self.pack == 0)
        blocks = ceil_div(all_rows, rows) * across
        self.card.launch(kernel, blocks, TILE_THREADS, self._pool(lanes), tiles)

    def _launch(self, kernel: Instance, threads: int, *arguments: object) -> None:
        self.card.launch(kernel, ceil_div(threads, THREADS), THREADS, *arguments)

    def _pool(self, lanes: Lanes | None = None) -> dict[str, object]:
        windows = self.windows
        lanes = lanes or windows.across_planes(1)
        return self.results._asdict() | {
            "x": self.x,
            "lanes": lanes.argument(windows.plane_size),
            "out_lanes": lanes.argument(windows.out_plane_size),
            "windows": windows.argument,
        }

    def _parts(self, threads: int, cells_per_load: int) -> dict[str, Any]:
        """Cut the windows until there are threads enough, or the parts grow too small."""
        cells = [axis.extent() for axis in self.windows.all_axes]
        loads = [*cells[:-1], ceil_div(cells[-1], cells_per_load)]
        axis = max(range(AXES), key=loads.__getitem__)
        wanted = min(self.ample_threads // threads, math.prod(loads) // self.card.limit(PART_LOADS))
        length = ceil_div(loads[axis], max(wanted, 1)) * (cells_per_load if axis == AXES - 1 else 1)
        count = ceil_div(cells[axis], length)
        words = (count, self.outputs, STATE_WORDS)
        states = self.card.empty(words, np.dtype(np.uint64)) if count > 1 else None
        return {"count": count, "axis": axis, "length": length, "states": states}

    def _merge(self, parts: dict[str, Any]) -> None:
        if parts["count"] > 1:
            team = _team(ceil_div(parts["count"], IN_FLIGHT))
            kernel = MERGE_PARTS(T=self.x.dtype, K=self.kind, Ix=self.index_type)
            self._launch(kernel, self.outputs * team, self._pool(), parts, team)


def _team(members: int) -> int:
    """The power of two that is at least `members`, up to a warp."""
    return min(1 << (members - 1).bit_length(), WARP)


def _tile_width(width: Axis, pack: int, most_packs: int) -> tuple[int, int]:
    """The outputs across a tile and the packs under them, such that a tile has the most outputs."""
    row_packs = ceil_div(width.length, pack)

    def shape(across: int) -> tuple[int, int]:
        columns = ceil_div(width.out_length, across)
        # The first window may start anywhere in a pack.
        return columns, min(ceil_div(width.extent(columns) + pack - 1, pack), row_packs)

    # Start from the fewest tiles across that fit; a few more may waste fewer threads.
    across = ceil_div(row_packs, most_packs)
    while shape(across)[1] > most_packs and across < width.out_length:
        across += ceil_div(across, most_packs)
    return shape(max(range(across, across + 3), key=lambda n: most_packs // shape(n)[1] / n))
