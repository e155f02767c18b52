"""A convolution is a sum over the filter's taps, each a matrix product over the channels."""

import math
from functools import partial
from typing import Any

import numpy as np

from oprun.core.attributes import Ints
from oprun.core.kernel import kernel
from oprun.core.tensors import FLOATS, Array, Shape
from oprun.core.tolerance import MOVED, sums

from . import geometry, samples
from .geometry import CHANNELS_LAST, Axis, axes_of, each_tap


def _framed(x: Array, starts: list[int], lengths: Shape) -> Array:
    """So many entries from these spatial positions on, with zeros wherever `x` has none."""
    widths, cuts = [(0, 0), (0, 0)], [slice(None), slice(None)]
    for start, length, size in zip(starts, lengths, x.shape[2:], strict=True):
        widths.append((max(-start, 0), max(start + length - size, 0)))
        cuts.append(slice(max(start, 0), max(start, 0) + length))
    return (np.pad(x, widths) if np.any(widths) else x)[tuple(cuts)]


def _under_taps(x: Array, axes: list[Axis]) -> list[Array]:
    """For each tap, a view of what lies under it in every window."""
    covered = tuple((axis.windows - 1) * axis.stride + axis.reach for axis in axes)
    padded = _framed(x, [-axis.before for axis in axes], covered)
    return [padded[:, :, *at] for at in each_tap(axes, geometry.window_counts(axes))]


def _mixed(weights: Array, x: Array) -> Array:
    """`weights` is groups x outputs x inputs, and mixes the channels of `x` within each group."""
    groups, _, inputs = weights.shape
    rows = x.reshape(len(x), groups, inputs, -1)
    # BLAS is slow at sums of one term, which a depthwise convolution is made of.
    mixed = weights * rows if inputs == 1 else np.ascontiguousarray(weights) @ rows
    return np.reshape(mixed, (len(x), -1, *x.shape[2:]))


def _convolution(rank: int, **sampling: Any) -> dict[str, Any]:
    return {
        "infer": lambda x, filter, call: geometry.infer_convolution(rank, x, filter, call),
        "resolve": geometry.resolve,
        "dtypes": FLOATS,
        "tolerance": sums(lambda filter: math.prod(filter.shape[1:])),
        "sample": partial(samples.convolution, rank=rank, **sampling),
    }


@kernel(**_convolution(2))
def conv2d(
    x: Array,
    filter: Array,
    strides: Ints,
    paddings: Ints,
    padding_algorithm: str,
    dilations: Ints,
    groups: int,
    data_format: str,
) -> Array:
    channel_axis = -1 if data_format in CHANNELS_LAST else 1
    x = np.moveaxis(x, channel_axis, 1)
    axes = axes_of(x.shape[2:], filter.shape[2:], strides, paddings, dilations, padding_algorithm)
    weights = filter.reshape(groups, len(filter) // groups, filter.shape[1], -1)
    out = np.zeros((len(x), len(filter), *geometry.window_counts(axes)))
    for tap, under in enumerate(_under_taps(x, axes)):
        out += _mixed(weights[..., tap], under)
    return np.moveaxis(out, 1, channel_axis)


@kernel(**_convolution(2) | {"sample": samples.depthwise})
def depthwise_conv2d(
    x: Array,
    filter: Array,
    strides: Ints,
    paddings: Ints,
    padding_algorithm: str,
    groups: int,
    dilations: Ints,
    data_format: str,
    fuse_relu_before_depthwise_conv: bool,
) -> Array:
    x = np.maximum(x, 0) if fuse_relu_before_depthwise_conv else x
    return conv2d(x, filter, strides, paddings, padding_algorithm, dilations, groups, data_format)


@kernel(**_convolution(3))
def conv3d(
    x: Array,
    filter: Array,
    strides: Ints,
    paddings: Ints,
    padding_algorithm: str,
    groups: int,
    dilations: Ints,
    data_format: str,
) -> Array:
    """The same sum. Only the order of phi's arguments differs."""
    return conv2d(x, filter, strides, paddings, padding_algorithm, dilations, groups, data_format)


def _transposed(**sampling: Any) -> dict[str, Any]:
    return {
        "infer": geometry.infer_transposed,
        "sizes": ("output_size",),
        "dtypes": FLOATS,
        "tolerance": sums(lambda filter, groups: filter[:, 0].size // groups),
        "sample": partial(samples.convolution, transposed=True, **sampling),
    }


@kernel("depthwise_conv2d_transpose", **_transposed(depthwise=True))
@kernel(**_transposed())
def conv2d_transpose(
    x: Array,
    filter: Array,
    strides: Ints,
    paddings: Ints,
    output_padding: Ints,
    output_size: Ints,
    padding_algorithm: str,
    groups: int,
    dilations: Ints,
    data_format: str,
) -> Array:
    """Each tap adds to the places that it would read in a convolution; the padding is cut off."""
    channel_axis = -1 if data_format in CHANNELS_LAST else 1
    x = np.ascontiguousarray(np.moveaxis(x, channel_axis, 1))
    axes = axes_of(x.shape[2:], filter.shape[2:], strides, paddings, dilations, padding_algorithm)
    weights = filter.reshape(groups, len(filter) // groups, filter.shape[1], -1).swapaxes(1, 2)
    uncut = (axis.spread + axis.before + axis.after for axis in axes)
    out = np.zeros((len(x), groups * filter.shape[1], *uncut))
    for tap, at in enumerate(each_tap(axes, x.shape[2:])):
        out[:, :, *at] += _mixed(weights[..., tap], x)
    lengths = geometry.spread_lengths(axes, output_padding, output_size)
    return np.moveaxis(_framed(out, [axis.before for axis in axes], lengths), 1, channel_axis)


@kernel(infer=geometry.infer_unfold, dtypes=FLOATS, tolerance=MOVED, sample=samples.unfold)
def unfold(x: Array, kernel_sizes: Ints, strides: Ints, paddings: Ints, dilations: Ints) -> Array:
    axes = geometry.unfold_axes(x.shape, kernel_sizes, strides, paddings, dilations)
    columns = np.stack(_under_taps(x, axes), axis=2)
    return columns.reshape(len(x), x.shape[1] * math.prod(kernel_sizes), -1)
