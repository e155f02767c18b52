"""A coarse picture of where a tensor differs."""

import math

import numpy as np

from oprun.results import HeatMap
from oprun.tensors import Array, Shape

ROWS, COLUMNS = 12, 32
MOST_KEPT = 1 << 20
"""Past this many elements, the picture is drawn from a sample. No verdict depends on it."""


class Locator:
    """Collects the places of differing elements, a run of flat offsets at a time."""

    def __init__(self, shape: Shape) -> None:
        self._shape = shape
        self._size = math.prod(shape)
        self._offsets: list[Array] = []
        self._weights: list[Array] = []

    def add(self, start: int, wrong: Array) -> None:
        offsets = np.flatnonzero(wrong)
        count, room = offsets.size, max(MOST_KEPT * wrong.size // self._size, 1)
        if count > room:
            offsets = offsets[np.random.default_rng(start).integers(count, size=room)]
        if count:
            self._offsets.append(start + offsets)
            self._weights.append(np.full(offsets.size, count / offsets.size))

    def heat_map(self) -> HeatMap | None:
        long_axes = [axis for axis, size in enumerate(self._shape) if size > 1]
        if not self._offsets or not long_axes:
            return None
        offsets = np.concatenate(self._offsets)

        def coordinates(axis: int) -> Array:
            return np.asarray(offsets // math.prod(self._shape[axis + 1 :]) % self._shape[axis])

        def binned(axis: int, values: Array, most: int) -> Array:
            return np.asarray(values * min(most, self._shape[axis]) // self._shape[axis])

        def spread(axis: int) -> tuple[float, int]:
            used = np.count_nonzero(np.bincount(binned(axis, coordinates(axis), COLUMNS)))
            return used / min(COLUMNS, self._shape[axis]), -axis

        # The axes along which the differences bunch up say the most; among equals, the last.
        axes = sorted(sorted(long_axes, key=spread)[:2])
        cell, capacity = np.zeros_like(offsets), np.full(1, float(self._size))
        for axis, most in zip(axes, (ROWS, COLUMNS)[-len(axes) :], strict=True):
            size, bins = self._shape[axis], min(most, self._shape[axis])
            cell = cell * bins + binned(axis, coordinates(axis), most)
            widths = np.diff(-(-np.arange(bins + 1) * size // bins))
            capacity = np.outer(capacity, widths / size)
        counts = np.bincount(cell, np.concatenate(self._weights), capacity.size)
        # Rounded up, so that one element in millions still shows.
        shares = np.ceil(np.round(counts.reshape(capacity.shape) / capacity * 100, 9)) / 100
        return HeatMap(tuple(axes), np.minimum(shares, 1).tolist())
