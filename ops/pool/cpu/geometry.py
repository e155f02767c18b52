"""Windows in the one form that CPU kernels know: planes of depth, height, width and channels."""

import math
from typing import NamedTuple

import numpy as np

from oprun.jit import helper

from ...windows import Axis, Windows


class Spans(NamedTuple):
    """Along one axis, window i runs from (i * step + start) // scale to (i * step + stop) // scale.

    Sliding windows have this form, adaptive ones too, and so does the inverse of either.
    """

    length: int
    windows: int
    step: int
    start: int
    stop: int
    scale: int
    low: int
    high: int
    """An average's divisor counts the cells from `low` to `high`."""

    def inverse(self) -> "Spans":
        """For each cell, the windows that hold it."""
        round_up = self.scale + self.step - 1
        start, stop = round_up - self.stop, round_up - self.start
        return Spans(self.windows, self.length, self.scale, start, stop, self.step, 0, self.windows)

    def cells(self, window: int) -> range:
        start, stop = (
            (window * self.step + edge) // self.scale for edge in (self.start, self.stop)
        )
        return range(self.length)[max(start, 0) : max(stop, 0)]

    @property
    def extent(self) -> int:
        """No window is longer, padding included."""
        return -((self.start - self.stop) // self.scale)

    @property
    def longest(self) -> int:
        """No window has more cells."""
        return min(self.extent, self.length)

    @property
    def is_tiling(self) -> bool:
        return self == tiling(self.windows, self.step)

    @property
    def is_unpadded(self) -> bool:
        """Whether the windows slide, and none reaches past an end."""
        last_stop = (self.windows - 1) * self.step + self.stop
        return self.scale == 1 and self.start == 0 and last_stop <= self.length

    @property
    def has_empty_window(self) -> bool:
        return not (self.cells(0) and self.cells(self.windows - 1))


def tiling(windows: int, size: int) -> Spans:
    """Windows that follow each other without gap, overlap or padding."""
    return Spans(windows * size, windows, size, 0, size, 1, 0, windows * size)


NO_AXIS = tiling(1, 1)


class Geometry(NamedTuple):
    """Channels-first data has a plane for each channel, and `channels` is 1."""

    planes: int
    depth: Spans
    height: Spans
    width: Spans
    channels: int

    @property
    def axes(self) -> tuple[Spans, Spans, Spans]:
        return (self.depth, self.height, self.width)

    @property
    def plane_cells(self) -> int:
        return math.prod(axis.length for axis in self.axes) * self.channels

    @property
    def plane_windows(self) -> int:
        return math.prod(axis.windows for axis in self.axes) * self.channels

    @property
    def elements(self) -> int:
        """Of the input and the output together."""
        return self.planes * (self.plane_cells + self.plane_windows)

    @property
    def nbytes(self) -> int:
        """Of the same in float32, which is near enough to choose the number of threads by."""
        return 4 * self.elements

    @property
    def overlap(self) -> int:
        """No cell lies in more windows."""
        return math.prod(axis.inverse().longest for axis in self.axes)

    def inverse(self) -> "Geometry":
        depth, height, width = (axis.inverse() for axis in self.axes)
        return Geometry(self.planes, depth, height, width, self.channels)


def geometry_of(windows: Windows) -> Geometry:
    axes = [spans for axis in windows.axes if (spans := _spans(axis, windows)) != NO_AXIS]
    depth, height, width = [NO_AXIS] * (3 - len(axes)) + axes
    if windows.channels_last:
        return Geometry(windows.batch, depth, height, width, windows.channels)
    return Geometry(windows.batch * windows.channels, depth, height, width, 1)


def _spans(axis: Axis, windows: Windows) -> Spans:
    length, count, size, stride, before, after = axis
    if windows.adaptive and length % count:
        return Spans(length, count, length, 0, length + count - 1, count, 0, length)
    if windows.adaptive or (count, size, before) == (1, length, 0):
        return tiling(count, length // count)
    low, high = (-before, length + after) if windows.counts_padding else (0, length)
    return Spans(length, count, stride, -before, size - before, 1, low, high)


@helper
def quotient(dividend: int, divisor: int) -> int:
    """Of numbers that are not negative, which spares the corrections of Python's `//`."""
    return int(np.int64(np.uint64(dividend) // np.uint64(divisor)))


@helper
def span(axis: Spans, window: int) -> tuple[int, int, int]:
    """A window's first cell, the one after its last, and its factor of an average's divisor."""
    start = max(window * axis.step + axis.start, axis.low)
    stop = max(window * axis.step + axis.stop, axis.low)
    if axis.scale != 1:
        start, stop = quotient(start, axis.scale), quotient(stop, axis.scale)
    counted = max(min(stop, axis.high) - start, 0)
    return min(max(start, 0), axis.length), min(max(stop, 0), axis.length), counted
