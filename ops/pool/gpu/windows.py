"""The windows of a call as windows.cuh describes them, and how a thread's lanes lie in them."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from oprun.core.tensors import DType, ceil_div
from oprun.cuda import PACK_BYTES, Buffer, Card, Threshold, pack_length
from oprun.cuda.card import MAX_INT32_SIZE

from ... import windows as spec

AXES = 3
MOST_LANES = 8
INT32 = np.dtype(np.int32)

PLAIN_TERMS = Threshold(32, lowered=0)
"""The most terms that may be added one after another without compensation."""


class Span(NamedTuple):
    start: int
    stop: int


class Axis(NamedTuple):
    length: int
    out_length: int
    step: int
    scale: int
    reach: int
    pad: int
    counted: Span

    @classmethod
    def tiled(cls, count: int, size: int) -> "Axis":
        """`count` windows of `size` cells, side by side."""
        return cls(count * size, count, size, 1, size, 0, Span(0, count * size))

    @property
    def is_whole(self) -> bool:
        return self == Axis.tiled(1, self.length)

    @property
    def overlap(self) -> int:
        """The most windows over one cell."""
        return min(ceil_div(self.reach, self.step), self.out_length)

    def extent(self, windows: int = 1) -> int:
        """The most cells that so many neighbouring windows cover."""
        return min(ceil_div((windows - 1) * self.step + self.reach, self.scale), self.length)

    @property
    def largest_number(self) -> int:
        """A bound on all that a kernel computes from this axis."""
        padded = max(self.length, self.counted.stop) + self.pad
        return max(self.out_length * self.step + self.reach, padded * self.scale + self.step)


SINGLE_CELL = Axis.tiled(1, 1)


class Lanes(NamedTuple):
    """Which elements one thread works on, as Lanes in windows.cuh explains."""

    each: int
    packed: bool
    planes: int
    group: int
    """The planes from one lane to the next, if they are not packed."""

    def jobs(self, plane_size: int) -> int:
        return self.planes * plane_size // self.each if self.packed else self.group * plane_size

    def argument(self, plane_size: int) -> dict[str, int]:
        stride = 1 if self.packed else self.group * plane_size
        return {"stride": stride, "size": self.planes * plane_size}


class Windows(NamedTuple):
    planes: int
    axes: tuple[Axis, ...]
    """From one to three; the last is the width."""
    inner: int

    @property
    def plane_size(self) -> int:
        return math.prod(axis.length for axis in self.axes) * self.inner

    @property
    def out_plane_size(self) -> int:
        return math.prod(axis.out_length for axis in self.axes) * self.inner

    @property
    def all_axes(self) -> tuple[Axis, ...]:
        return (SINGLE_CELL,) * (AXES - len(self.axes)) + self.axes

    @property
    def argument(self) -> dict[str, Any]:
        return {
            "axes": self.all_axes,
            "inner": self.inner,
            "plane_size": self.plane_size,
            "out_plane_size": self.out_plane_size,
            "rank": len(self.axes),
        }

    def index_type(self, card: Card) -> DType:
        # The last lanes may lie beyond the end.
        reached = (self.planes + MOST_LANES) * max(self.plane_size, self.out_plane_size)
        return card.index_type(reached, *(axis.largest_number for axis in self.axes))

    def across_planes(self, count: int) -> Lanes:
        return Lanes(count, False, self.planes, ceil_div(self.planes, count))

    def lanes(self, card: Card, dtype: DType) -> Lanes:
        """A pack if the channels allow it; one element in the rare call with 64-bit offsets."""
        if self.index_type(card) != INT32:
            return self.across_planes(1)
        if (pack := pack_length(dtype, self.inner)) > 1:
            return Lanes(pack, True, self.planes, 0)
        return self.across_planes(PACK_BYTES // dtype.itemsize)


def lanes_ship(T: DType, N: int, PACKED: bool, Ix: DType) -> bool:
    """Whether `Windows.lanes` can give this instantiation."""
    if Ix != INT32:
        return N == 1 and not PACKED
    return N * T.itemsize == PACK_BYTES


def slices(
    card: Card, windows: Windows, *tensors: Buffer
) -> Iterator[tuple[Windows, list[Buffer]]]:
    """A call that is too large for 32-bit offsets, cut between planes into calls that are not."""
    room = card.limit(MAX_INT32_SIZE) // max(windows.plane_size, windows.out_plane_size)
    # Whole multiples of MOST_LANES planes also keep each slice aligned.
    most = (room // MOST_LANES - 1) * MOST_LANES
    each = most if most > 0 else windows.planes
    for first in range(0, windows.planes, each):
        count = min(each, windows.planes - first)
        parts = [_planes(tensor, windows.planes, first, count) for tensor in tensors]
        yield windows._replace(planes=count), parts


def _planes(tensor: Buffer, planes: int, first: int, count: int) -> Buffer:
    address = tensor.address + tensor.nbytes // planes * first
    return replace(tensor, shape=(count, tensor.size // planes), address=address)


def lay_out(windows: spec.Windows) -> Windows:
    """With as few axes as leave every cell's position in its plane the same."""
    axes = [_axis(axis, windows.adaptive, windows.counts_padding) for axis in windows.axes]
    while len(axes) > 1 and axes[-1].is_whole and axes[-2].is_whole:
        axes[-2:] = [Axis.tiled(1, axes[-2].length * axes[-1].length)]
    axes = [axis for axis in axes if axis != SINGLE_CELL] or [SINGLE_CELL]
    if windows.channels_last:
        return Windows(windows.batch, tuple(axes), windows.channels)
    return Windows(windows.batch * windows.channels, tuple(axes), 1)


def _axis(axis: spec.Axis, adaptive: bool, counts_padding: bool) -> Axis:
    length, out_length, size, stride, before, after = axis
    counted = Span(-before, length + after) if counts_padding else Span(0, length)
    if adaptive:
        common = math.gcd(length, out_length)
        step, scale = length // common, out_length // common
        return Axis(length, out_length, step, scale, step + scale - 1, 0, counted)
    # A lone window has no stride, and so equals a global one if it covers the same cells.
    return Axis(length, out_length, stride if out_length > 1 else size, 1, size, before, counted)
