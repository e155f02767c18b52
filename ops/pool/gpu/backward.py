"""Chooses and launches the kernels of backward.cu."""

import math
from pathlib import Path

from oprun.core.tensors import FLOATS, INDICES, DType, ceil_div
from oprun.cuda import Buffer, Card, Template, Threshold

from .forward import Kind, Results, pool
from .windows import INT32, PLAIN_TERMS, Windows, lanes_ship


def _gather_ships(MEAN: bool, P: DType, T: DType, N: int, PACKED: bool, Ix: DType) -> bool:
    winners_fit = P in ((INT32,) if MEAN else (INT32, Ix))
    return winners_fit and lanes_ship(T, N, PACKED, Ix)


SOURCE = Path(__file__).with_name("backward.cu")
GATHER = Template(
    SOURCE,
    "gather_gradient",
    T=FLOATS,
    MEAN=(False, True),
    P=INDICES,
    N=(1, 2, 4, 8),
    PACKED=(False, True),
    Ix=INDICES,
    where=_gather_ships,
)
ROUTE = Template(SOURCE, "route_gradient", T=FLOATS)

THREADS = GATHER.constant("THREADS")
TILE_CELLS = ROUTE.constant("TILE_CELLS")

ROUTED_WINDOWS = Threshold(2 * TILE_CELLS, lowered=0)
"""The most windows that a tile may have to read beyond its own share."""


def mean_gradient(card: Card, windows: Windows, out_grad: Buffer, x_grad: Buffer) -> None:
    _gather(card, windows, None, out_grad, x_grad)


def max_gradient(
    card: Card, windows: Windows, x: Buffer, out: Buffer, out_grad: Buffer, x_grad: Buffer
) -> None:
    matches = card.empty(out.shape, windows.index_type(card))
    pool(card, Kind.FIRST_MATCH, x, windows, Results(wanted=out, matches=matches))
    send_to_winners(card, windows, matches, out_grad, x_grad)


def send_to_winners(
    card: Card,
    windows: Windows,
    winners: Buffer,
    out_grad: Buffer,
    x_grad: Buffer,
    strays: Buffer | None = None,
) -> None:
    """If the flag `strays` is set, some winner is outside its window and `x_grad` is undefined."""
    outermost = windows.axes[0]
    slab_outputs = windows.out_plane_size // outermost.out_length
    if (
        windows.inner > 1
        or windows.index_type(card) != INT32
        or _overlap(windows) > card.limit(PLAIN_TERMS)
        or slab_outputs * outermost.overlap > card.limit(ROUTED_WINDOWS)
    ):
        return _gather(card, windows, winners, out_grad, x_grad)
    slab_cells = windows.plane_size // outermost.length
    slabs = {"axis": outermost, "cells": slab_cells, "outputs": slab_outputs}
    turns = {"count": _overlap(windows), "periods": [axis.overlap for axis in windows.all_axes]}
    arguments = (out_grad, winners, x_grad, windows.argument, slabs, turns, x_grad.size, strays)
    card.launch(ROUTE(T=x_grad.dtype), ceil_div(x_grad.size, TILE_CELLS), THREADS, *arguments)


def _overlap(windows: Windows) -> int:
    return math.prod(axis.overlap for axis in windows.axes)


def _gather(
    card: Card, windows: Windows, winners: Buffer | None, out_grad: Buffer, x_grad: Buffer
) -> None:
    lanes = windows.lanes(card, x_grad.dtype)
    kernel = GATHER(
        T=x_grad.dtype,
        MEAN=winners is None,
        P=INT32 if winners is None else winners.dtype,
        N=lanes.each,
        PACKED=lanes.packed,
        Ix=windows.index_type(card),
    )
    tensors = {
        "out_grad": out_grad,
        "x_grad": x_grad,
        "out_lanes": lanes.argument(windows.out_plane_size),
        "lanes": lanes.argument(windows.plane_size),
    }
    jobs = lanes.jobs(windows.plane_size)
    long_sums = _overlap(windows) > card.limit(PLAIN_TERMS)
    arguments = (tensors, winners, windows.argument, jobs, long_sums)
    card.launch(kernel, ceil_div(jobs, THREADS), THREADS, *arguments)
