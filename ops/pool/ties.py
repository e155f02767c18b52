"""Any of a window's equal maxima may get its gradient, as long as only one does."""

import itertools
import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from oprun.kernel import implements
from oprun.tensors import HALVES, Array, DType, widen
from oprun.tolerance import rounding_error

from .reference import Window, cells_of, channels_first, in_layout, spans, windows

SEARCH_STEPS = 50_000
"""Overlapping windows make the winners a puzzle. It is given up after so many guesses."""
HALF_ROUNDING = 2.0**-8


@implements("pool2d_grad", "pool3d_grad")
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
    values, maxima, upstream, received = (channels_first(widen(t), data_format) for t in tensors)
    plane = values.shape[2:]
    ties = _Ties(values, maxima, upstream, windows(spans(plane, **attrs)))
    # A gradient cannot be explained if it reaches a cell that is the maximum of no window.
    if np.any(np.delete(received.ravel(), ties.cells)):
        return
    for winners in itertools.chain(
        ties.by_scan_order(plane), ties.search(received.ravel(), x.dtype)
    ):
        x_grad = np.bincount(ties.cells[winners], ties.gradients[winners], values.size)
        yield in_layout(x_grad.reshape(values.shape), data_format).astype(x.dtype)


class _Ties:
    """Every pair of a window and a cell that holds its maximum, window by window."""

    def __init__(self, values: Array, maxima: Array, upstream: Array, each: list[Window]) -> None:
        cell_numbers = np.arange(values.size).reshape(values.shape)
        window_numbers = np.arange(maxima.size).reshape(maxima.shape)
        cells, owners = [], []
        for window in each:
            tied = cells_of(values, window) == maxima[window.position][..., None]
            cells.append(cells_of(cell_numbers, window)[tied])
            owners.append(window_numbers[window.position][tied.nonzero()[:2]])
        order = np.argsort(np.concatenate(owners), kind="stable")
        self.cells, self.owners = np.concatenate(cells)[order], np.concatenate(owners)[order]
        self.gradients = upstream.ravel()[self.owners]
        self.starts = np.unique(self.owners, return_index=True)[1]

    def by_scan_order(self, plane: tuple[int, ...]) -> Iterator[Array]:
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
