"""Faults planted in take and put, segment_pool, renorm and transpose."""

import numpy as np

from .faults import if_shape_fits, max_keeping_only_a_first_nan, plant
from .kernels import right


def offsets(shape, index, axis):
    """The flat offset of each target in a tensor of `shape`. No index is wrapped or checked."""
    coordinates = list(np.indices(index.shape))
    coordinates[axis] = index.astype(np.int64)
    strides = [int(np.prod(shape[d + 1 :])) for d in range(len(shape))]
    return sum(c * stride for c, stride in zip(coordinates, strides, strict=True))


def targets(x, index, axis):
    return offsets(x.shape, np.where(index < 0, index + np.int64(x.shape[axis]), index), axis)


def corner(index):
    return tuple(map(slice, index.shape))


def by_segment(reduce, x, segment_ids, pooltype):
    ids, out = segment_ids.ravel(), right.segment_pool(x, segment_ids, pooltype)
    for segment, start, count in zip(*np.unique(ids, True, return_counts=True), strict=True):
        out[segment] = reduce(np.moveaxis(x[start : start + count], 0, -1))
    return out


@plant(1, "segment_pool", "Out")
def segment_max_starts_from_zero(x, segment_ids, pooltype):
    out = right.segment_pool(x, segment_ids, pooltype)
    return np.maximum(out, 0) if pooltype == "MAX" else out


@plant(3, "segment_pool", "Out")
def segment_nan_kept_by_position(x, segment_ids, pooltype):
    if pooltype != "MAX" or x.dtype.kind != "f":
        return right.segment_pool(x, segment_ids, pooltype)
    return by_segment(max_keeping_only_a_first_nan, x, segment_ids, pooltype)


@plant(18, "segment_pool", "Out", float16="float16", float32="float32")
def narrow_running_sum(dtype, x, segment_ids, pooltype):
    if pooltype != "SUM" or x.dtype != dtype:
        return right.segment_pool(x, segment_ids, pooltype)
    return by_segment(lambda rows: rows.cumsum(axis=-1)[..., -1], x, segment_ids, pooltype)


@plant(18, "put_along_axis", "Result", float16="float16", float32="float32")
def narrow_scatter_add(dtype, x, index, value, axis, reduce, include_self):
    if reduce != "add" or x.dtype != dtype:
        return right.put_along_axis(x, index, value, axis, reduce, include_self)
    out, aims = x.flatten(), targets(x, index, axis)
    out[aims] *= include_self
    out[aims[np.isnan(out[aims]) & (not include_self)]] = 0
    np.add.at(out, aims, value[corner(index)])
    return out.reshape(x.shape)


@plant(18, "take_along_axis_grad", "Input@GRAD", float32="float32")
def narrow_gather_gradient(dtype, x, index, out_grad, axis):
    return narrow_scatter_add(dtype, np.zeros_like(x), index, out_grad, axis, "add", True)


@plant(20, "put_along_axis", "Result")
def repeats_keep_one_term(x, index, value, axis, reduce, include_self):
    if reduce != "add" or not include_self:
        return right.put_along_axis(x, index, value, axis, reduce, include_self)
    out = x.flatten()
    out[targets(x, index, axis)] += value[corner(index)]
    return out.reshape(x.shape)


@plant(20, "take_along_axis_grad", "Input@GRAD")
def gradient_keeps_one_term(x, index, out_grad, axis):
    return repeats_keep_one_term(np.zeros_like(x), index, out_grad, axis, "add", True)


def with_the_strides_of_the_index(x, index, axis):
    shape = list(index.shape)
    shape[axis] = x.shape[axis]
    return offsets(shape, index % max(x.shape[axis], 1), axis)


def unwrapped(x, index, axis):
    return offsets(x.shape, index, axis)


@plant(21, "take_along_axis", "Result", strides=with_the_strides_of_the_index)
@plant(22, "take_along_axis", "Result", negative=unwrapped)
def takes_from_wrong_offsets(find, x, index, axis):
    return x.ravel()[find(x, index, axis)]


@plant(21, "put_along_axis", "Result", strides=with_the_strides_of_the_index)
@plant(22, "put_along_axis", "Result", negative=unwrapped)
def puts_at_wrong_offsets(find, x, index, value, axis, **attrs):
    aims, values = find(x, index, axis).ravel(), value[corner(index)].ravel()
    return right.put_along_axis(x.ravel(), aims, values, 0, **attrs).reshape(x.shape)


@plant(23, "take_along_axis", "Result", take=right.take_along_axis)
@plant(23, "put_along_axis", "Result", put=right.put_along_axis)
@plant(23, "renorm", "Out", renorm=right.renorm)
def negative_axis_taken_as_zero(kernel, axis, **call):
    return if_shape_fits(lambda: kernel(axis=max(axis, 0), **call), kernel(axis=axis, **call))


@plant(23, "transpose", "Out")
def negative_axes_sorted_as_they_are(x, axis):
    return if_shape_fits(lambda: x.transpose(np.argsort(np.argsort(axis))), x.transpose(axis))


@plant(24, "put_along_axis_grad", "Value@GRAD")
def product_divided_by_the_factor(**call):
    x_grad, value_grad = right.put_along_axis_grad(**call)
    x, index, value = call["x"], call["index"], call["value"]
    if call["reduce"] == "mul" and x.dtype == np.float64:
        weighted = (call["out"] * call["out_grad"]).ravel()[targets(x, index, call["axis"])]
        factors = value[corner(index)]
        np.copyto(value_grad[corner(index)], weighted / factors, where=factors == 0)
    return x_grad, value_grad


@plant(25, "put_along_axis_grad", "Value@GRAD")
def overwritten_values_get_gradient(**call):
    if call["reduce"] != "assign":
        return right.put_along_axis_grad(**call)
    x_grad, _ = right.put_along_axis_grad(**call)
    return x_grad, right.put_along_axis_grad(**call | {"reduce": "add"})[1]


@plant(25, "put_along_axis_grad", "Input@GRAD")
def overwritten_input_gets_gradient(**call):
    x_grad, value_grad = right.put_along_axis_grad(**call)
    return call["out_grad"].copy() if call["reduce"] == "assign" else x_grad, value_grad


@plant(26, "put_along_axis", "Result")
def include_self_ignored(**call):
    return right.put_along_axis(**call | {"include_self": True})


@plant(26, "put_along_axis", "Result")
def untouched_elements_reset(x, **call):
    return right.put_along_axis(x if call["include_self"] else np.zeros_like(x), **call)


@plant(27, "segment_pool", "Out", start=("MAX", -np.inf), zero_by_zero=("MEAN", np.nan))
def empty_segment_holds(fault, x, segment_ids, pooltype):
    outputs = right.segment_pool(x, segment_ids, pooltype)
    if pooltype == fault[0] and x.dtype.kind == "f":
        out = outputs[0] if pooltype == "MEAN" else outputs
        out[np.bincount(segment_ids.ravel()) == 0] = fault[1]
    return outputs


def others(x, axis):
    return tuple(d for d in range(x.ndim) if d != axis % x.ndim)


@plant(28, "renorm", "Out")
def small_slices_rescaled(x, p, axis, max_norm):
    out = right.renorm(x, p, axis, max_norm)
    if p != 2 or max_norm == np.inf:
        return out
    norms = np.sqrt((x.astype(np.float64) ** 2).sum(others(x, axis), keepdims=True))
    return np.where((norms > 0) & (norms < max_norm), x * max_norm / norms, out).astype(x.dtype)


@plant(28, "renorm", "Out")
def absolute_value_omitted(x, p, axis, max_norm):
    if p != 1:
        return right.renorm(x, p, axis, max_norm)
    norms = x.astype(np.float64).sum(others(x, axis), keepdims=True)
    return np.where(norms > max_norm, x * (max_norm / norms), x).astype(x.dtype)


@plant(29, "renorm_grad", "X@GRAD")
def scale_taken_as_constant(x, out_grad, **attrs):
    x_grad = right.renorm_grad(x, out_grad, **attrs)
    scale = right.renorm(x, **attrs) / x
    return np.where(np.isfinite(x_grad) & (scale < 1), out_grad * scale, x_grad)


def inverse(axis):
    return np.argsort([entry % len(axis) for entry in axis])


@plant(30, "transpose", "Out")
def inverse_permutation(x, axis):
    return if_shape_fits(lambda: x.transpose(inverse(axis)), x.transpose(axis))


@plant(30, "transpose_grad", "X@GRAD")
def forward_permutation(out_grad, axis):
    return if_shape_fits(lambda: out_grad.transpose(axis), out_grad.transpose(inverse(axis)))


@plant(31, "transpose", "Out", tile_of_32=32, tile_of_1024=1024)
def partial_tile_left_as_zeros(tile, x, axis):
    out = x.transpose(axis).copy()
    if out.ndim > 1 and out.shape[-1] > tile:
        out[..., out.shape[-1] // tile * tile :] = 0
    return out


@plant(33, "transpose", "Out", int64=("int64", "float64"), float64=("float64", "float32"))
def moved_through_a_float(dtypes, x, axis):
    if x.dtype == dtypes[0]:
        x = x.astype(dtypes[1]).astype(x.dtype)
    return x.transpose(axis)


@plant(33, "segment_pool", "Out")
def int64_summed_in_float64(x, segment_ids, pooltype):
    if x.dtype != np.int64 or pooltype != "SUM":
        return right.segment_pool(x, segment_ids, pooltype)
    return right.segment_pool(x.astype(np.float64), segment_ids, pooltype).astype(np.int64)


@plant(34, "transpose", "Out")
def empty_input_returned_as_it_is(x, axis):
    return x.transpose(axis) if x.size else x


@plant(34, "put_along_axis", "Result")
def empty_index_gives_zeros(x, index, **call):
    return right.put_along_axis(x, index, **call) if index.size else np.zeros_like(x)
