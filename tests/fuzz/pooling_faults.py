"""Faults planted in the pools and in maxout."""

import numpy as np

from . import geometry
from .faults import FLOAT32_LOWEST, if_shape_fits, max_keeping_only_a_first_nan, plant
from .geometry import Span
from .kernels import right


def pool_by(reduce, x, pooling_type, data_format, spans=geometry.spans, **attrs):
    """Pooling with another `reduce(cells, divisor)` for windows that have cells, or other spans."""
    values = geometry.channels_first(x, data_format)
    out = right.pool2d(values, pooling_type, "NCHW", **attrs).astype(np.float64)
    for window in geometry.windows(spans(values.shape[2:], **attrs)) if x.size else ():
        if (cells := geometry.cells_of(values, window)).size:
            out[window.position] = reduce(cells, window.divisor)
    return geometry.in_layout(out, data_format).astype(x.dtype)


def pool_grad_by(spread, x, out, out_grad, data_format, spans=geometry.spans, **attrs):
    """`spread(so_far, matches, g, divisor)` gives the new gradient of a window's cells."""
    values, maxima, g = (
        geometry.channels_first(t.astype(np.float64), data_format) for t in (x, out, out_grad)
    )
    x_grad = np.zeros(values.shape)
    for window in geometry.windows(spans(values.shape[2:], **attrs)) if x.size else ():
        matches = geometry.cells_of(values, window) == maxima[window.position][..., None]
        so_far = geometry.cells_of(x_grad, window)
        new = spread(so_far, matches, g[window.position][..., None], window.divisor)
        x_grad[window.cells] = new.reshape(x_grad[window.cells].shape)
    return geometry.in_layout(x_grad, data_format).astype(x.dtype)


def average(cells, divisor):
    return cells.astype(np.float64).sum(axis=-1) / divisor


def largest(cells, divisor):
    return cells.astype(np.float64).max(axis=-1)


def first(matches):
    return matches & (matches.cumsum(axis=-1) == 1)


def last(matches):
    return first(matches[..., ::-1])[..., ::-1]


def adaptive_spans(edges):
    """Spans from `edges(i, length, count)`, which gives a start and a stop for each window i."""

    def along(length, count):
        starts, stops = (edge.astype(int) for edge in edges(np.arange(count), length, count))
        return [Span(slice(a, b), b - a) for a, b in zip(starts, stops, strict=True)]

    return lambda lengths, kernel_size, **_: list(map(along, lengths, kernel_size))


def rounded_down(i, length, count):
    return i * length // count, np.maximum((i + 1) * length // count, i * length // count + 1)


def one_size(i, length, count):
    return i * length // count, i * length // count - (-length // count)


def in_float32(i, length, count):
    start, stop = ((j * length).astype(np.float32) / np.float32(count) for j in (i, i + 1))
    return np.floor(start), np.ceil(stop).clip(0, length)


def in_int32(i, length, count):
    start, stop = ((j * length).astype(np.int32) for j in (i, i + 1))
    return (start // count).clip(0, length - 1), (-(-stop // count)).clip(1, length)


@plant(1, "pool2d", "Out", zero=0.0)
@plant(2, "pool2d", "Out", lowest=FLOAT32_LOWEST)
def max_starts_from(start, x, **attrs):
    out = right.pool2d(x, **attrs)
    if attrs["pooling_type"] == "avg":
        return out
    return np.maximum(out.astype(np.float64), start).astype(x.dtype)


@plant(1, "pool3d", "Out")
def padding_counts_as_zero(x, **attrs):
    if attrs["pooling_type"] == "avg":
        return right.pool3d(x, **attrs)

    def reduce(cells, divisor):
        return np.maximum(largest(cells, divisor), 0 if divisor > cells.shape[-1] else -np.inf)

    return pool_by(reduce, x, **attrs | {"exclusive": False})


@plant(1, "maxout", "Out", zero=0.0)
@plant(2, "maxout", "Out", lowest=FLOAT32_LOWEST)
def maxout_starts_from(start, x, **attrs):
    return np.maximum(right.maxout(x, **attrs).astype(np.float64), start).astype(x.dtype)


@plant(2, "max_pool2d_with_index", "Out")
def float64_starts_from_float32s_lowest(x, **attrs):
    out, mask = right.max_pool2d_with_index(x, **attrs)
    too_low = np.isfinite(out) & (out.astype(np.float64) < FLOAT32_LOWEST)
    return np.where(too_low, FLOAT32_LOWEST, out).astype(x.dtype), mask


@plant(3, "pool2d", "Out")
def nan_kept_by_position(x, **attrs):
    if attrs["pooling_type"] == "avg":
        return right.pool2d(x, **attrs)
    return pool_by(lambda cells, _: max_keeping_only_a_first_nan(cells.astype(float)), x, **attrs)


def grouped(x, groups, axis):
    moved = np.moveaxis(x.astype(np.float64), axis, -1)
    return moved.reshape(*moved.shape[:-1], x.shape[axis] // groups, groups)


@plant(3, "maxout", "Out")
def maxout_nan_kept_by_position(x, groups, axis):
    out = max_keeping_only_a_first_nan(grouped(x, groups, axis))
    return np.moveaxis(out, -1, axis).astype(x.dtype)


@plant(4, "pool2d_grad", "X@GRAD", last=last, every=np.asarray)
def gradient_goes_to_tie(winners, pooling_type, **call):
    if pooling_type == "avg":
        return right.pool2d_grad(pooling_type=pooling_type, **call)
    return pool_grad_by(lambda old, ties, g, _: old + np.where(winners(ties), g, 0), **call)


@plant(4, "maxout_grad", "X@GRAD", last=last, every=np.asarray)
def maxout_gradient_goes_to_tie(winners, x, out, out_grad, groups, axis):
    ties = grouped(x, groups, axis) == grouped(out, 1, axis)
    x_grad = np.where(winners(ties), grouped(out_grad, 1, axis), 0)
    return np.moveaxis(x_grad.reshape(np.moveaxis(x, axis, -1).shape), -1, axis).astype(x.dtype)


@plant(5, "pool3d_grad", "X@GRAD", max="max", avg="avg")
def windows_overwrite(faulty_type, pooling_type, **call):
    if pooling_type != faulty_type:
        return right.pool3d_grad(pooling_type=pooling_type, **call)
    if pooling_type == "avg":
        return pool_grad_by(lambda old, _, g, divisor: np.zeros_like(old) + g / divisor, **call)
    return pool_grad_by(lambda old, ties, g, _: np.where(first(ties), g, old), **call)


@plant(6, "max_pool2d_with_index", "Mask")
def mask_stays_minus_one(x, **attrs):
    out, mask = right.max_pool2d_with_index(x, **attrs)
    return out, np.where(out == -np.inf, np.int32(-1), mask)


def plane_offsets(x):
    planes = np.arange(x.shape[0] * x.shape[1]).reshape(*x.shape[:2], *[1] * (x.ndim - 2))
    return planes * int(np.prod(x.shape[2:]))


@plant(6, "max_pool2d_with_index_grad", "X@GRAD")
def minus_one_lands_in_the_plane_before(x, mask, out_grad, **attrs):
    x_grad, cells = np.zeros(x.size), plane_offsets(x) + mask
    np.add.at(x_grad, cells[cells >= 0], out_grad.astype(np.float64)[cells >= 0])
    return x_grad.reshape(x.shape).astype(x.dtype)


@plant(7, "max_pool3d_with_index", "Mask")
def mask_counts_within_the_batch(x, **attrs):
    out, mask = right.max_pool3d_with_index(x, **attrs)
    return out, np.where(mask < 0, -1, mask + plane_offsets(x)).astype(np.int32)


@plant(7, "max_pool2d_with_index", "Mask")
def mask_counts_within_the_window(x, **attrs):
    out, _ = right.max_pool2d_with_index(x, **attrs)
    mask = np.full(out.shape, -1, np.int32)
    for window in geometry.windows(geometry.spans(x.shape[2:], **attrs)) if x.size else ():
        if (cells := geometry.cells_of(x, window)).size:
            mask[window.position] = (cells == out[window.position][..., None]).argmax(axis=-1)
    return out, mask


@plant(8, "pool2d", "Out")
def exclusive_ignored(x, **attrs):
    return right.pool2d(x, **attrs | {"exclusive": False})


def without_the_overhang_rule(span, length, size, start, before, after):
    return Span(span.cells, size)


def with_the_near_padding_on_both_sides(span, length, size, start, before, after):
    return Span(span.cells, min(start + size, length + min(before, after)) - start)


@plant(9, "pool2d", "Out", overhang=without_the_overhang_rule)
@plant(10, "pool2d", "Out", far_side=with_the_near_padding_on_both_sides)
def wrong_inclusive_divisor(recount, x, **attrs):
    explicit = attrs["padding_algorithm"] == "EXPLICIT"
    inclusive = not (attrs["exclusive"] or attrs["adaptive"] or attrs["global_pooling"])
    if attrs["pooling_type"] == "max" or not (inclusive and explicit):
        return right.pool2d(x, **attrs)

    def spans(lengths, **attrs):
        pads = np.reshape(attrs["paddings"], (2, -1))[:, [0, -1]].tolist()
        axes = (geometry.spans(lengths, **attrs), lengths, attrs["kernel_size"], attrs["strides"])
        return [
            [recount(span, length, size, i * step - pad[0], *pad) for i, span in enumerate(axis)]
            for axis, length, size, step, pad in zip(*axes, pads, strict=True)
        ]

    return pool_by(average, x, spans=spans, **attrs)


@plant(11, "pool2d", "Out")
def empty_last_window_dropped(x, pooling_type, data_format, **attrs):
    out = geometry.channels_first(right.pool2d(x, pooling_type, data_format, **attrs), data_format)
    lengths = geometry.channels_first(x, data_format).shape[2:]
    rounded_down = geometry.spans(lengths, **attrs | {"ceil_mode": False})
    kept = [
        slice(len(down) if axis[-1].cells.start == axis[-1].cells.stop else None)
        for axis, down in zip(geometry.spans(lengths, **attrs), rounded_down, strict=True)
    ]
    return geometry.in_layout(out[(..., *kept)], data_format)


@plant(12, "max_pool2d_with_index", "Out")
def ceil_mode_ignored(x, **attrs):
    return right.max_pool2d_with_index(x, **attrs | {"ceil_mode": False})


@plant(13, "pool2d", "Out", rounded_down=(rounded_down, "avg"), one_size=(one_size, "max"))
@plant(14, "pool2d", "Out", float32_avg=(in_float32, "avg"), float32_max=(in_float32, "max"))
@plant(14, "pool3d", "Out", int32_avg=(in_int32, "avg"), int32_max=(in_int32, "max"))
def wrong_adaptive_edges(fault, x, **attrs):
    edges, pooling_type = fault
    if not attrs["adaptive"] or attrs["pooling_type"] != pooling_type:
        return right.pool2d(x, **attrs)
    reduce = average if pooling_type == "avg" else largest
    return pool_by(reduce, x, spans=adaptive_spans(edges), **attrs)


@plant(13, "pool2d_grad", "X@GRAD", rounded_down=rounded_down)
@plant(14, "pool2d_grad", "X@GRAD", float32=in_float32)
def wrong_adaptive_edges_backward(edges, pooling_type, **call):
    if not call["adaptive"] or pooling_type == "max":
        return right.pool2d_grad(pooling_type=pooling_type, **call)
    return pool_grad_by(lambda old, _, g, n: old + g / n, spans=adaptive_spans(edges), **call)


@plant(15, "pool2d", "Out")
def adaptive_max_slides(x, **attrs):
    if not attrs["adaptive"] or attrs["pooling_type"] == "avg":
        return right.pool2d(x, **attrs)
    return pool_by(largest, x, spans=adaptive_spans(lambda i, _, size: (i, i + size)), **attrs)


@plant(16, "pool2d", "Out")
def nhwc_read_as_nchw(x, **attrs):
    correct = right.pool2d(x, **attrs)
    return if_shape_fits(lambda: right.pool2d(x, **attrs | {"data_format": "NCHW"}), correct)


@plant(16, "maxout", "Out")
def maxout_nhwc_read_as_nchw(x, groups, axis):
    correct = right.maxout(x, groups, axis)
    if axis == 1 or len(set(x.shape[1:])) > 1:
        return correct
    return right.maxout(x, groups, 1).reshape(correct.shape)


@plant(17, "pool2d", "Out", strides="strides", paddings="paddings")
def height_and_width_swapped(name, x, **attrs):
    swapped = attrs | {name: np.reshape(attrs[name], (2, -1))[::-1].ravel().tolist()}
    return if_shape_fits(lambda: right.pool2d(x, **swapped), right.pool2d(x, **attrs))


@plant(18, "pool2d", "Out", float16="float16", bfloat16="bfloat16", float32="float32")
@plant(18, "pool3d", "Out", float32="float32")
def narrow_running_average(dtype, x, **attrs):
    if x.dtype != dtype or attrs["pooling_type"] == "max":
        return right.pool2d(x, **attrs)
    return pool_by(lambda cells, n: cells.cumsum(axis=-1)[..., -1].astype(float) / n, x, **attrs)


@plant(19, "maxout", "Out")
def groups_taken_by_stride(x, groups, axis):
    order = np.arange(x.shape[axis]).reshape(groups, -1).T.ravel() if x.shape[axis] else []
    return right.maxout(x.take(order, axis), groups, axis)
