"""Pooling as it is defined, one window at a time."""

import itertools
import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from oprun.kernel import implements
from oprun.tensors import Array, Shape, widen

EMPTY_WINDOW_MAX = -float(np.finfo(np.float32).max)


class Span(NamedTuple):
    """One window's input cells along one axis, and that axis's factor of the divisor."""

    cells: slice
    divisor: int


class Window(NamedTuple):
    """Indices into channels-first tensors: the output cell, and the input cells."""

    position: tuple[Any, ...]
    cells: tuple[Any, ...]
    divisor: int


def spans(
    lengths: Shape,
    kernel_size: Shape,
    strides: Shape,
    paddings: Shape,
    ceil_mode: bool,
    global_pooling: bool,
    adaptive: bool,
    exclusive: bool = True,
    padding_algorithm: str = "EXPLICIT",
) -> list[list[Span]]:
    """For each spatial axis, its windows."""

    def along(axis: int) -> list[Span]:
        length, k, s = lengths[axis], kernel_size[axis], strides[axis]
        if global_pooling:
            return [Span(slice(0, length), length)]
        if adaptive:
            edges = [(i * length // k, -(-(i + 1) * length // k)) for i in range(k)]
            return [Span(slice(start, stop), stop - start) for start, stop in edges]

        if padding_algorithm == "VALID":
            before = after = 0
        elif padding_algorithm == "SAME":
            total = max((math.ceil(Fraction(length, s)) - 1) * s + k - length, 0)
            before, after = total // 2, total - total // 2
        elif len(paddings) == len(lengths):
            before = after = paddings[axis]
        else:
            before, after = paddings[2 * axis : 2 * axis + 2]

        def span(start: int) -> Span:
            cells = range(length)[max(start, 0) : max(start + k, 0)]
            with_padding = max(min(start + k, length + after) - start, 0)
            return Span(slice(cells.start, cells.stop), len(cells) if exclusive else with_padding)

        room = length + before + after - k + (s - 1 if ceil_mode else 0)
        return [span(i * s - before) for i in range(math.trunc(Fraction(room, s)) + 1)]

    return [along(axis) for axis in range(len(lengths))]


def windows(by_axis: Sequence[Sequence[Span]]) -> list[Window]:
    """Every window: the product of one span per axis."""
    positions = itertools.product(*(range(len(axis)) for axis in by_axis))
    return [
        Window(
            (..., *position),
            (..., *(span.cells for span in parts)),
            math.prod(span.divisor for span in parts),
        )
        for position, parts in zip(positions, itertools.product(*by_axis), strict=True)
    ]


def cells_of(x: Array, window: Window) -> Array:
    """The window's cells in row-major order, as (batch, channel, cell)."""
    return np.ascontiguousarray(x[window.cells]).reshape(*x.shape[:2], -1)


def channels_first(x: Array, data_format: str) -> Array:
    return np.moveaxis(x, -1, 1) if data_format.endswith("C") else x


def in_layout(x: Array, data_format: str) -> Array:
    return np.moveaxis(x, 1, -1) if data_format.endswith("C") else x


@implements("pool2d", "pool3d", "pool2d_double_grad")
def pool(x: Array, pooling_type: str, data_format: str, **attrs: Any) -> Array:
    values = channels_first(widen(x), data_format)
    by_axis = spans(values.shape[2:], **attrs)
    out = np.empty((*values.shape[:2], *map(len, by_axis)))
    for window in windows(by_axis):
        cells = cells_of(values, window)
        if pooling_type == "avg":
            out[window.position] = cells.sum(axis=-1) / float(window.divisor)
        else:
            out[window.position] = cells.max(axis=-1) if cells.size else EMPTY_WINDOW_MAX
    return in_layout(out, data_format).astype(x.dtype)


@implements("pool2d_grad", "pool3d_grad")
def pool_grad(
    x: Array, out: Array, out_grad: Array, pooling_type: str, data_format: str, **attrs: Any
) -> Array:
    values, maxima, upstream = (channels_first(widen(t), data_format) for t in (x, out, out_grad))
    x_grad = np.zeros(values.shape)
    for window in windows(spans(values.shape[2:], **attrs)):
        region = x_grad[window.cells]
        g = upstream[window.position][..., None]
        if pooling_type == "avg":
            shares = np.broadcast_to(g / float(window.divisor), cells_of(values, window).shape)
        else:
            matches = cells_of(values, window) == maxima[window.position][..., None]
            shares = np.where(matches & (matches.cumsum(axis=-1) == 1), g, 0.0)
        region += shares.reshape(region.shape)
    return in_layout(x_grad, data_format).astype(out_grad.dtype)
