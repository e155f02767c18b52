"""Pooling as it is defined: each window is a list of the cells of a plane."""

import itertools
import math
from collections.abc import Iterator, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from oprun.core.tensors import Array, Shape, widen

EMPTY_WINDOW_MAX = -float(np.finfo(np.float32).max)
CELLS_AT_A_TIME = 1 << 20


class Spans(NamedTuple):
    """Along one axis, each window's input cells [start, stop) and its factor of the divisor."""

    length: int
    start: Array
    stop: Array
    divisor: Array


class Windows(NamedTuple):
    """Some windows of one size, as flat offsets into a plane. Each has a row of `cells`."""

    position: Array
    cells: Array
    divisor: Array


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
) -> list[Spans]:
    def along(axis: int) -> Spans:
        length, k, s = lengths[axis], kernel_size[axis], strides[axis]
        if global_pooling or adaptive:
            m = (length if adaptive else 1) if global_pooling else k
            i = np.arange(m)
            start, stop = i * length // m, -(-(i + 1) * length // m)
            return Spans(length, start, stop, stop - start)

        if padding_algorithm == "VALID":
            before = after = 0
        elif padding_algorithm == "SAME":
            total = max((math.ceil(Fraction(length, s)) - 1) * s + k - length, 0)
            before, after = total // 2, total - total // 2
        elif len(paddings) == len(lengths):
            before = after = paddings[axis]
        else:
            before, after = paddings[2 * axis : 2 * axis + 2]

        room = length + before + after - k + (s - 1 if ceil_mode else 0)
        first = np.arange(math.trunc(Fraction(room, s)) + 1) * s - before
        start, stop = np.clip(first, 0, length), np.clip(first + k, 0, length)
        with_padding = np.maximum(np.minimum(first + k, length + after) - first, 0)
        return Spans(length, start, stop, stop - start if exclusive else with_padding)

    return [along(axis) for axis in range(len(lengths))]


def out_lengths(axes: Sequence[Spans]) -> Shape:
    return tuple(len(axis.start) for axis in axes)


def windows(axes: Sequence[Spans], planes: int) -> Iterator[Windows]:
    """Every window once: the product of one span on each axis, its cells in row-major order."""
    lengths = [axis.length for axis in axes]
    sizes = [axis.stop - axis.start for axis in axes]
    for size in itertools.product(*(np.unique(each).tolist() for each in sizes)):
        chosen = [np.flatnonzero(each == n) for each, n in zip(sizes, size, strict=True)]
        inside = np.ravel_multi_index(np.indices(size).reshape(len(size), -1), lengths)
        count, step = math.prod(map(len, chosen)), CELLS_AT_A_TIME // (planes * inside.size + 1) + 1
        for first in range(0, count, step):
            picks = np.unravel_index(
                np.arange(first, min(first + step, count)), [*map(len, chosen)]
            )
            at = [each[pick] for each, pick in zip(chosen, picks, strict=True)]
            corners = [axis.start[i] for axis, i in zip(axes, at, strict=True)]
            yield Windows(
                np.ravel_multi_index(at, out_lengths(axes)),
                np.ravel_multi_index(corners, lengths, mode="clip")[:, None] + inside,
                np.prod([a.divisor[i] for a, i in zip(axes, at, strict=True)], axis=0, dtype=float),
            )


def spatial_lengths(x: Array, data_format: str) -> Shape:
    return x.shape[1:-1] if data_format.endswith("C") else x.shape[2:]


def to_planes(x: Array, data_format: str = "NCHW") -> Array:
    """One row for each pair of batch and channel."""
    x = np.moveaxis(x, -1, 1) if data_format.endswith("C") else x
    return widen(x.reshape(x.shape[0] * x.shape[1], -1))


def from_planes(planes: Array, batch: int, lengths: Shape, data_format: str = "NCHW") -> Array:
    x = planes.reshape(batch, -1, *lengths)
    return np.moveaxis(x, 1, -1) if data_format.endswith("C") else x


def pool(x: Array, pooling_type: str, data_format: str, **attrs: Any) -> Array:
    planes, axes = to_planes(x, data_format), spans(spatial_lengths(x, data_format), **attrs)
    out = np.empty((len(planes), math.prod(out_lengths(axes))))
    for position, cells, divisor in windows(axes, len(planes)):
        values = planes.take(cells, axis=1)
        if pooling_type == "avg":
            out[:, position] = values.sum(axis=-1) / divisor
        else:
            out[:, position] = values.max(axis=-1) if cells.size else EMPTY_WINDOW_MAX
    return from_planes(out, len(x), out_lengths(axes), data_format).astype(x.dtype)


def pool_grad(
    x: Array, out: Array, out_grad: Array, pooling_type: str, data_format: str, **attrs: Any
) -> Array:
    planes, maxima, upstream = (to_planes(tensor, data_format) for tensor in (x, out, out_grad))
    lengths, x_grad = spatial_lengths(x, data_format), np.zeros(planes.size)
    plane_starts = np.arange(0, planes.size, planes.shape[1])[:, None, None]
    for position, cells, divisor in windows(spans(lengths, **attrs), len(planes)):
        g, targets = upstream[:, position, None], plane_starts + cells
        if pooling_type == "avg":
            shares = np.broadcast_to(g / divisor[:, None], targets.shape)
        else:
            matches = planes.take(cells, axis=1) == maxima[:, position, None]
            shares = np.where(matches & (matches.cumsum(axis=-1) == 1), g, 0.0)
        np.add.at(x_grad, targets.ravel(), shares.ravel())
    return from_planes(x_grad, len(x), lengths, data_format).astype(out_grad.dtype)


def max_pool_with_index(x: Array, **attrs: Any) -> dict[str, Array]:
    planes, axes = to_planes(x), spans(x.shape[2:], **attrs)
    shape = (*x.shape[:2], *out_lengths(axes))
    out = np.full((len(planes), math.prod(shape[2:])), EMPTY_WINDOW_MAX)
    mask = np.full(out.shape, -1, dtype=np.int32)
    for position, cells, _ in windows(axes, len(planes)):
        if cells.size:
            values = planes.take(cells, axis=1)
            largest = np.fmax.reduce(values, axis=-1)  # skips NaN, unless there is nothing else
            first = (values == largest[..., None]).argmax(axis=-1)
            out[:, position] = largest
            mask[:, position] = cells[np.arange(len(cells)), first]
    return {"out": out.reshape(shape).astype(x.dtype), "mask": mask.reshape(shape)}


def max_pool_with_index_grad(x: Array, mask: Array, out_grad: Array) -> Array:
    x_grad = np.zeros((*x.shape[:2], math.prod(x.shape[2:])))
    named = mask >= 0
    batch, channel, *_ = np.nonzero(named)
    np.add.at(x_grad, (batch, channel, mask[named]), widen(out_grad)[named])
    return x_grad.reshape(x.shape).astype(out_grad.dtype)


def _grouped(x: Array, groups: int, axis: int) -> Array:
    """`x` with its channels last, split into (output channel, member of the group)."""
    values = np.moveaxis(widen(x), axis, -1)
    return values.reshape(*values.shape[:-1], -1, groups)


def maxout(x: Array, groups: int, axis: int) -> Array:
    largest: Array = _grouped(x, groups, axis).max(axis=-1)
    return np.moveaxis(largest, -1, axis).astype(x.dtype)


def maxout_grad(x: Array, out: Array, out_grad: Array, groups: int, axis: int) -> Array:
    matches = _grouped(x, groups, axis) == _grouped(out, 1, axis)
    first = matches & (matches.cumsum(axis=-1) == 1)
    x_grad = np.where(first, _grouped(out_grad, 1, axis), 0.0)
    return np.moveaxis(x_grad.reshape(*x_grad.shape[:-2], -1), -1, axis).astype(x.dtype)
