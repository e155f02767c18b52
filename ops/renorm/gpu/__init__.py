"""renorm on a card: how slices are shared out among the teams of kernels.cu."""

import math
from pathlib import Path
from typing import NamedTuple

import numpy as np

from oprun.core.kernel import implements
from oprun.core.tensors import ceil_div
from oprun.cuda import WARP, Buffer, Card, Template, Threshold, pack_length, power_of_two

from ..spec import RENORM

SOURCE = Path(__file__).with_name("kernels.cu")
STAGES = Template(
    SOURCE,
    "renorm",
    T=RENORM.dtypes,
    V=(1, 2, 4),
    EUCLID=(True, False),
    GRAD=(False, True),
    where=lambda T, V, **_: V in (1, pack_length(T)),
)
MERGE_PARTS = Template(SOURCE, "merge_parts")

FIND_LARGEST, ADD_UP, RESCALE = map(STAGES.constant, ("FIND_LARGEST", "ADD_UP", "RESCALE"))
MAX_LANES = STAGES.constant("MAX_THREADS")
THREADS = 256
"""Of a block that holds several teams."""
MEASURES = 3
FLOAT64 = np.dtype(np.float64)
RESIDENT_THREADS = 1024
"""On one multiprocessor."""
WAVES = 8
UNSCALED_POWERS = (0.125, 6)
"""With p between these, any float32 to the power p keeps its digits in a double."""

LANE_PACKS = Threshold(8, lowered=1)
"""A slice gets more threads only if each is then left with this many packs."""
LONGEST_WHOLE_TRACK = Threshold(32, lowered=1)
"""With more packs for each thread, a slice is split if the card has threads to spare."""
MOST_MERGED = Threshold(2048, lowered=2)


class Walk(NamedTuple):
    slices: int
    inner: int
    parts: int
    size: int
    step: int
    step_inner: int
    lanes_log2: int


def _grid(teams: int, lanes: int) -> tuple[int, int]:
    threads = lanes if lanes > WARP else THREADS
    return ceil_div(teams * lanes, threads), threads


def _walk(card: Card, outer: int, slices: int, inner: int) -> Walk:
    """`inner` counts packs."""
    packs, lane_packs = outer * inner, card.limit(LANE_PACKS)
    # Where a slice has only short runs, a warp keeps to neighbours by taking several slices.
    most_lanes = MAX_LANES if inner >= WARP // 4 else inner
    lanes = power_of_two(min(most_lanes, max(packs // lane_packs, min(inner, WARP // 4))))
    parts = 1
    if packs > lanes * card.limit(LONGEST_WHOLE_TRACK):
        waves = WAVES if lanes >= WARP else 1
        room = card.multiprocessors * RESIDENT_THREADS * waves
        parts = min(ceil_div(room, slices * lanes), ceil_div(packs, lanes * lane_packs))
    if parts > card.limit(MOST_MERGED):
        parts -= parts % card.limit(MOST_MERGED)
    step_outer, step_inner = divmod(parts * lanes, inner)
    step = step_outer * slices * inner + step_inner
    return Walk(slices, inner, parts, slices * packs, step, step_inner, lanes.bit_length() - 1)


def _merge(card: Card, measures: Buffer, parts: int) -> Buffer:
    if parts > card.limit(MOST_MERGED):
        measures = _merge(card, measures, card.limit(MOST_MERGED))
        parts //= card.limit(MOST_MERGED)
    runs, lanes = measures.shape[0] // parts, power_of_two(min(parts, MAX_LANES))
    merged = card.empty((runs, MEASURES), FLOAT64)
    sizes = (runs, parts, lanes.bit_length() - 1)
    card.launch(MERGE_PARTS(), *_grid(runs, lanes), measures, merged, *sizes)
    return merged


def _renorm(
    card: Card,
    x: Buffer,
    out_grad: Buffer | None,
    result: Buffer,
    p: float,
    axis: int,
    max_norm: float,
) -> None:
    slices, outer = x.shape[axis], math.prod(x.shape[:axis])
    if slices == 1:
        outer = 1
    inner = x.size // (outer * slices)
    pack = pack_length(x.dtype, inner)
    walk = _walk(card, outer, slices, inner // pack)
    kernel = STAGES(T=x.dtype, V=pack, EUCLID=p == 2, GRAD=out_grad is not None)

    def launch(stages: int, of_slices: Buffer | None, of_parts: Buffer | None) -> None:
        grid = _grid(slices * walk.parts, 1 << walk.lanes_log2)
        buffers = (x, out_grad, result, of_slices, of_parts)
        card.launch(kernel, *grid, *buffers, walk, stages, p, max_norm)

    measuring = []
    if x.dtype == FLOAT64 or not UNSCALED_POWERS[0] <= p <= UNSCALED_POWERS[1]:
        measuring.append(FIND_LARGEST)
    if p != math.inf or out_grad is not None:
        measuring.append(ADD_UP)
    if walk.parts == 1:
        launch(sum(measuring) + RESCALE, None, None)
        return
    of_slices, of_parts = None, card.empty((slices * walk.parts, MEASURES), FLOAT64)
    for stage in measuring:
        launch(stage, of_slices, of_parts)
        of_slices = _merge(card, of_parts, walk.parts)
    launch(RESCALE, of_slices, None)


@implements("renorm")
def renorm(card: Card, x: Buffer, out: Buffer, p: float, axis: int, max_norm: float) -> None:
    _renorm(card, x, None, out, p, axis, max_norm)


@implements("renorm_grad")
def renorm_grad(
    card: Card, x: Buffer, out_grad: Buffer, x_grad: Buffer, p: float, axis: int, max_norm: float
) -> None:
    _renorm(card, x, out_grad, x_grad, p, axis, max_norm)
