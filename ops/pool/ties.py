"""Any of a window's equal maxima may get its gradient, as long as only one does."""

import itertools
import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from oprun.core.tensors import HALVES, Array, DType, Shape
from oprun.core.tolerance import rounding_error

from . import reference
from .reference import Spans, from_planes, spans, spatial_lengths, to_planes, windows

SEARCH_STEPS = 50_000
"""Overlapping windows make the winners a puzzle. It is given up after so many guesses."""
HALF_ROUNDING = 2.0**-8


def pool_grad(
    x: Array,
    out: Array,
    out_grad: Array,
    pooling_type: str,
    data_format: str,
    actual: Mapping[str, Array],
    **attrs: Any,
) -> Iterator[Array]:
    if pooling_type != "max":
        return
    tensors = (x, out, out_grad, actual["x_grad"])
    planes, maxima, upstream, received = (to_planes(tensor, data_format) for tensor in tensors)
    lengths = spatial_lengths(x, data_format)
    ties = _Ties(planes, maxima, upstream, spans(lengths, **attrs))
    # No choice sends a gradient to a cell that is the maximum of no window.
    if np.any(np.delete(received, ties.cells)):
        return
    attempts = itertools.chain(ties.by_scan_order(lengths), ties.search(received.ravel(), x.dtype))
    for winners in attempts:
        x_grad = np.bincount(ties.cells[winners], ties.gradients[winners], planes.size)
        yield from_planes(x_grad, len(x), lengths, data_format).astype(x.dtype)


class _Ties:
    """Every pair of a window and a cell that holds its maximum, window by window."""

    def __init__(self, planes: Array, maxima: Array, upstream: Array, axes: list[Spans]) -> None:
        tied, owners = [], []
        for position, cells, _ in windows(axes, len(planes)):
            matches = planes.take(cells, axis=1) == maxima[:, position, None]
            plane, window, cell = matches.nonzero()
            tied.append(plane * planes.shape[1] + cells[window, cell])
            owners.append(plane * maxima.shape[1] + position[window])
        order = np.argsort(np.concatenate(owners), kind="stable")
        self.cells, self.owners = np.concatenate(tied)[order], np.concatenate(owners)[order]
        self.gradients = upstream.ravel()[self.owners]
        self.starts = np.unique(self.owners, return_index=True)[1]

    def by_scan_order(self, plane: Shape) -> Iterator[Array]:
        """The winners of a kernel that runs through the axes in any order and direction."""
        coordinates = np.unravel_index(self.cells % math.prod(plane), plane)
        for signs in itertools.product((-1, 1), repeat=len(plane)):
            keys = [sign * along for sign, along in zip(signs, coordinates, strict=True)]
            for nesting in itertools.permutations(keys):
                yield np.lexsort((*nesting, self.owners))[self.starts]

    def search(self, received: Array, dtype: DType) -> Iterator[Array]:
        """Winners whose gradients add up to `received`, if backtracking finds any."""
        cells, gradients = self.cells.tolist(), self.gradients.tolist()
        sizes = np.bincount(self.cells, np.abs(self.gradients), received.size)
        slack = (
            rounding_error(dtype, 8, sizes) + HALF_ROUNDING * (dtype in HALVES) * sizes
        ).tolist()
        last_chance = set(dict(zip(cells, itertools.count())).values())
        groups = list(itertools.starmap(range, itertools.pairwise([*self.starts, len(cells)])))
        owed, winners, first_try = received.tolist(), list[int](), 0
        for _ in range(len(groups) + SEARCH_STEPS):
            if len(winners) == len(groups):
                yield np.array(winners, dtype=np.int64)
                return
            group = groups[len(winners)]
            closing = [pair for pair in group if pair in last_chance]
            for choice in group[first_try:]:
                left = (owed[cells[p]] - (gradients[p] if p == choice else 0) for p in closing)
                may_get = received[cells[choice]] != 0 or gradients[choice] == 0
                if may_get and not any(
                    abs(rest) > slack[cells[p]] for rest, p in zip(left, closing, strict=True)
                ):
                    owed[cells[choice]] -= gradients[choice]
                    winners.append(choice)
                    first_try = 0
                    break
            else:
                if not winners:
                    return
                undone = winners.pop()
                owed[cells[undone]] += gradients[undone]
                first_try = undone - groups[len(winners)].start + 1


def max_pool_with_index(
    x: Array, actual: Mapping[str, Array], **attrs: Any
) -> Iterator[dict[str, Array]]:
    """Mask may name any cell of a window that holds its maximum."""
    right = reference.max_pool_with_index(x, **attrs)
    out, mask = right["out"], right["mask"]
    planes = to_planes(x)
    maxima, named = to_planes(out), to_planes(actual["mask"])
    valid = np.zeros(named.shape, bool)
    for position, cells, _ in windows(spans(x.shape[2:], **attrs), len(planes)):
        largest = maxima[:, position, None]
        tied = (planes.take(cells, axis=1) == largest) | np.isnan(largest)
        valid[:, position] = (tied & (cells == named[:, position, None])).any(axis=-1)
    yield {"out": out, "mask": np.where(valid.reshape(mask.shape), actual["mask"], mask)}


def maxout_grad(
    x: Array, out: Array, out_grad: Array, groups: int, axis: int, actual: Mapping[str, Array]
) -> Iterator[Array]:
    def grouped(tensor: Array) -> Array:
        return np.moveaxis(tensor, axis, -1).reshape(*np.moveaxis(out, axis, -1).shape, -1)

    tied = grouped(x) == grouped(out)
    received = grouped(actual["x_grad"]) != 0
    winner = np.arange(groups) == (tied * (1 + received)).argmax(axis=-1, keepdims=True)
    x_grad = np.where(tied & winner, grouped(out_grad), 0)
    yield np.moveaxis(x_grad.reshape(*x_grad.shape[:-2], -1), -1, axis).astype(x.dtype)
