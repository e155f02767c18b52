"""Pooling windows one at a time, in a form that a fault can be planted in."""

import itertools
import math
from typing import NamedTuple

import numpy as np


class Span(NamedTuple):
    """One window along one axis."""

    cells: slice
    divisor: int


class Window(NamedTuple):
    """Indices into channels-first tensors."""

    position: tuple
    cells: tuple
    divisor: int


def spans(lengths, kernel_size, strides, paddings, ceil_mode, global_pooling, adaptive, **attrs):
    def along(length, size, stride, pads):
        if global_pooling or adaptive:
            count = 1 if global_pooling else size
            edges = [(i * length // count, -(-(i + 1) * length // count)) for i in range(count)]
            return [Span(slice(a, b), b - a) for a, b in edges]
        same = max((length - 1) // stride * stride + size - length, 0)
        by_algorithm = {"VALID": (0, 0), "SAME": (same // 2, same - same // 2)}
        before, after = by_algorithm.get(attrs.get("padding_algorithm"), (pads[0], pads[-1]))
        count = int((length + before + after - size + (stride - 1) * ceil_mode) / stride) + 1
        found = []
        for first in range(-before, count * stride - before, stride):
            a, b = (min(max(edge, 0), length) for edge in (first, first + size))
            with_padding = max(min(first + size, length + after) - first, 0)
            found.append(Span(slice(a, b), b - a if attrs.get("exclusive", True) else with_padding))
        return found

    pairs = np.reshape(paddings, (len(lengths), -1)).tolist()
    return list(map(along, lengths, kernel_size, strides, pairs))


def windows(by_axis):
    for numbered in itertools.product(*map(enumerate, by_axis)):
        position, parts = zip(*numbered, strict=True)
        cells, divisors = zip(*parts, strict=True)
        yield Window((..., *position), (..., *cells), math.prod(divisors))


def cells_of(x, window):
    """As (batch, channel, cell)."""
    return np.ascontiguousarray(x[window.cells]).reshape(*x.shape[:2], -1)


def channels_first(x, data_format):
    return np.moveaxis(x, -1, 1) if data_format.endswith("C") else x


def in_layout(x, data_format):
    return np.moveaxis(x, 1, -1) if data_format.endswith("C") else x
