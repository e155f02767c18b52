"""Every kernel in plain NumPy: a kernel file to copy from.

    oprun verify-all --device examples/numpy_kernels.py
    oprun fuzz pool2d --device examples/numpy_kernels.py

A function named after a kernel implements it. It takes the inputs and attributes by keyword
(`oprun map OP` shows them) and returns its outputs in order. Calls are valid, but arrive as they
were written: negative axes and indices, SAME and global pooling are the kernel's to resolve.
"""

import math

import numpy as np

EMPTY_WINDOW_MAX = float(np.finfo(np.float32).min)

np.seterr(all="ignore")  # NaN and infinity are ordinary values here


def wide(x):
    """Floats in float64, so that a result is rounded only once. Integers stay, and so wrap."""
    return x if x.dtype.kind in "iu" else x.astype(np.float64)


def share(total, count):
    """`total / count`; integers round toward zero."""
    if total.dtype.kind == "f":
        return total / count
    total = total.astype(np.int64)
    return total // count + ((total < 0) & (total % count != 0))


# Pooling


def window_edges(length, size, stride, before, after, ceil_mode, exclusive, padding_algorithm):
    """Along one axis: where each window starts and stops, and its part of an average's divisor."""
    if padding_algorithm == "VALID":
        before = after = 0
    elif padding_algorithm == "SAME":
        total = max((math.ceil(length / stride) - 1) * stride + size - length, 0)
        before, after = total // 2, total - total // 2
    room = length + before + after - size + (stride - 1 if ceil_mode else 0)
    first = np.arange(int(room / stride) + 1) * stride - before
    start, stop = first.clip(0, length), (first + size).clip(0, length)
    with_padding = (np.minimum(first + size, length + after) - first).clip(0, None)
    return start, stop, stop - start if exclusive else with_padding


def windows(
    plane,
    kernel_size,
    strides,
    paddings,
    ceil_mode,
    global_pooling,
    adaptive,
    exclusive=True,
    padding_algorithm="EXPLICIT",
):
    """Three tables over the output's positions.

    `cells[position]` holds the flat offsets of a window's cells, in row-major order. Windows
    differ in size, so `inside[position]` tells which entries count. `divisor[position]` is
    what an average divides by.
    """
    rank = len(plane)
    cells, inside, divisor = 0, True, 1.0
    for axis, (length, size) in enumerate(zip(plane, kernel_size)):
        if global_pooling or adaptive:
            count = (length if adaptive else 1) if global_pooling else size
            start = np.arange(count) * length // count
            stop = -(-np.arange(1, count + 1) * length // count)
            part = stop - start
        else:
            pair = [paddings[axis]] * 2 if len(paddings) == rank else paddings[2 * axis :][:2]
            start, stop, part = window_edges(
                length, size, strides[axis], *pair, ceil_mode, exclusive, padding_algorithm
            )
        along = start[:, None] + np.arange(max((stop - start).max(), 1))
        shape = [1] * (2 * rank)
        shape[axis], shape[rank + axis] = along.shape
        cells = cells * length + along.clip(0, length - 1).reshape(shape)
        inside = inside & (along < stop[:, None]).reshape(shape)
        divisor = divisor * part.reshape(shape[:rank])
    return cells.reshape(*divisor.shape, -1), inside.reshape(*divisor.shape, -1), divisor


def channels_first(x, data_format):
    return np.moveaxis(x, -1, 1) if data_format in ("NHWC", "NDHWC") else x


def in_layout(x, data_format):
    return np.moveaxis(x, 1, -1) if data_format in ("NHWC", "NDHWC") else x


def gather(x, cells):
    """The values in the windows of every plane."""
    return wide(x).reshape(*x.shape[:2], int(np.prod(x.shape[2:]))).take(cells, axis=2)


def scatter(shape, cells, amounts):
    """The reverse of `gather`: each amount is added to its cell."""
    planes = np.arange(shape[0] * shape[1]).reshape(*shape[:2], *[1] * (amounts.ndim - 2))
    offsets = planes * int(np.prod(shape[2:])) + cells
    return np.bincount(offsets.ravel(), amounts.ravel(), int(np.prod(shape))).reshape(shape)


def first_only(matches):
    return matches & (matches.cumsum(axis=-1) == 1)


def pool2d(x, pooling_type, data_format, **attrs):
    x = channels_first(x, data_format)
    cells, inside, divisor = windows(x.shape[2:], **attrs)
    if pooling_type == "avg":
        out = np.where(inside, gather(x, cells), 0).sum(axis=-1) / divisor
    else:
        largest = np.where(inside, gather(x, cells), -np.inf).max(axis=-1)
        out = np.where(inside.any(axis=-1), largest, EMPTY_WINDOW_MAX)
    return in_layout(out, data_format).astype(x.dtype)


def pool2d_grad(x, out, out_grad, pooling_type, data_format, **attrs):
    x, out, out_grad = (channels_first(tensor, data_format) for tensor in (x, out, out_grad))
    cells, inside, divisor = windows(x.shape[2:], **attrs)
    if pooling_type == "avg":
        amounts = np.where(inside, (wide(out_grad) / divisor)[..., None], 0)
    else:
        winners = first_only(inside & (gather(x, cells) == wide(out)[..., None]))
        amounts = np.where(winners, wide(out_grad)[..., None], 0)
    return in_layout(scatter(x.shape, cells, amounts), data_format).astype(x.dtype)


def max_pool2d_with_index(x, **attrs):
    cells, inside, _ = windows(x.shape[2:], **attrs)
    values = np.where(inside, gather(x, cells), np.nan)
    largest = np.fmax.reduce(values, axis=-1)  # unlike pool2d, this op skips NaN
    winner = (values == largest[..., None]).argmax(axis=-1)
    mask = np.take_along_axis(cells[None, None], winner[..., None], axis=-1)[..., 0]
    filled = inside.any(axis=-1)
    out = np.where(filled, largest, EMPTY_WINDOW_MAX)
    return out.astype(x.dtype), np.where(filled, mask, -1).astype(np.int32)


def max_pool2d_with_index_grad(x, mask, out_grad, **attrs):
    amounts = np.where(mask >= 0, wide(out_grad), 0)
    return scatter(x.shape, mask.clip(0, None), amounts).astype(x.dtype)


pool3d = pool2d_double_grad = pool2d
pool3d_grad = pool2d_grad
max_pool3d_with_index = max_pool2d_with_index
max_pool3d_with_index_grad = max_pool2d_with_index_grad


def in_groups(x, groups, axis):
    """The channels moved to the end, and split into runs of `groups`."""
    x = np.moveaxis(wide(x), axis, -1)
    return x.reshape(*x.shape[:-1], x.shape[-1] // groups, groups)


def maxout(x, groups, axis):
    return np.moveaxis(in_groups(x, groups, axis).max(axis=-1), -1, axis).astype(x.dtype)


def maxout_grad(x, out, out_grad, groups, axis):
    winners = first_only(in_groups(x, groups, axis) == in_groups(out, 1, axis))
    x_grad = np.where(winners, in_groups(out_grad, 1, axis), 0)
    x_grad = x_grad.reshape(*x_grad.shape[:-2], x.shape[axis])
    return np.moveaxis(x_grad, -1, axis).astype(x.dtype)


# Taking and putting along an axis


def targets(x, index, axis):
    """The flat offset in `x` that each entry of `index` aims at."""
    offsets = np.zeros(index.shape, np.int64)
    for dimension, position in enumerate(np.indices(index.shape, sparse=True)):
        if dimension == axis % x.ndim:
            position = index + np.where(index < 0, x.shape[axis], 0)
        offsets = offsets * x.shape[dimension] + position
    return offsets.ravel()


def corner(index):
    return tuple(slice(size) for size in index.shape)


def put_terms(x, index, value, axis, include_self):
    """The terms of all targets, sorted by target.

    Returns them, the run that each belongs to, where each run starts, each run's target, and
    each term's place in `x` and `value` laid end to end.
    """
    aims = targets(x, index, axis)
    own = np.unique(aims) if include_self else aims[:0]
    aims = np.concatenate([own, aims])
    order = np.argsort(aims, kind="stable")
    places = np.concatenate([own, x.size + np.arange(index.size)])[order]
    terms = wide(np.concatenate([x.ravel(), value[corner(index)].ravel()]))[places]
    hit, starts, runs = np.unique(aims[order], return_index=True, return_inverse=True)
    return terms, runs, starts, hit, places


def take_along_axis(x, index, axis):
    return x.ravel()[targets(x, index, axis)].reshape(index.shape)


def take_along_axis_grad(x, index, out_grad, axis):
    return put_along_axis(np.zeros_like(x), index, out_grad, axis, "add", True)


def put_along_axis(x, index, value, axis, reduce, include_self):
    out = x.flatten()
    if reduce == "assign":
        out[targets(x, index, axis)] = value[corner(index)].ravel()  # the last write stays
        return out.reshape(x.shape)
    terms, runs, starts, hit, _ = put_terms(x, index, value, axis, include_self)
    combine = {"add": np.add, "mean": np.add, "amax": np.maximum, "amin": np.minimum}
    result = combine.get(reduce, np.multiply).reduceat(terms, starts, dtype=terms.dtype)
    if reduce == "mean":
        counts = np.bincount(runs)
        result = result / counts if result.dtype.kind == "f" else result // counts
    out[hit] = result.astype(x.dtype)
    return out.reshape(x.shape)


def products_of_the_others(terms, runs, starts):
    """For each term, the product of the rest of its run, without dividing by what may be 0."""
    before, after = np.ones_like(terms), np.ones_like(terms)
    counts = np.bincount(runs)
    for step in range(1, counts.max(initial=0)):
        left = starts[counts > step] + step
        right = (starts + counts - 1)[counts > step] - step
        before[left] = before[left - 1] * terms[left - 1]
        after[right] = after[right + 1] * terms[right + 1]
    return before * after


def put_along_axis_grad(x, index, value, out, out_grad, axis, reduce, include_self):
    if value is None:
        value = np.zeros(index.shape, x.dtype)
    terms, runs, starts, hit, places = put_terms(x, index, value, axis, include_self)
    grads = wide(out_grad).ravel()[hit][runs]
    if reduce == "assign":
        grads = np.where(np.diff(runs, append=-1) != 0, grads, 0)
    elif reduce == "mean":
        grads = share(grads, np.bincount(runs)[runs])
    elif reduce in ("amax", "amin"):
        winners = terms == wide(out).ravel()[hit][runs]
        ties = np.bincount(runs[winners], minlength=len(hit)).clip(1, None)
        grads = np.where(winners, share(grads, ties[runs]), 0)
    elif reduce != "add":
        grads = grads * products_of_the_others(terms, runs, starts)
    both = np.concatenate([out_grad.ravel(), np.zeros(index.size, x.dtype)])
    both[hit] = 0
    both[places] = grads.astype(x.dtype)
    value_grad = np.zeros_like(value)
    value_grad[corner(index)] = both[x.size :].reshape(index.shape)
    return both[: x.size].reshape(x.shape), value_grad


# Segments


def segment_pool(x, segment_ids, pooltype):
    counts = np.bincount(segment_ids.ravel())
    present, starts = np.unique(segment_ids.ravel(), return_index=True)
    rows = wide(x)
    combine = {"MAX": np.maximum, "MIN": np.minimum}.get(pooltype, np.add)
    result = combine.reduceat(rows, starts, dtype=rows.dtype)
    if pooltype == "MEAN":
        result = share(result.T, counts[present]).T
    out = np.zeros((len(counts), *x.shape[1:]), x.dtype)
    out[present] = result.astype(x.dtype)
    return (out, counts[:, None].astype(x.dtype)) if pooltype == "MEAN" else out


def segment_pool_grad(x, segment_ids, out, summed_ids, out_grad, pooltype):
    ids = segment_ids.ravel()
    x_grad = wide(out_grad)[ids]
    if pooltype == "MEAN":
        x_grad = share(x_grad.T, np.bincount(ids)[ids]).T
    elif pooltype != "SUM":
        x_grad = np.where(x == out[ids], x_grad, 0)  # every tied row gets all of it
    return x_grad.astype(x.dtype)


# Transposes


def transpose(x, axis):
    return x.transpose(axis).copy()


def transpose_grad(out_grad, axis):
    return transpose(out_grad, np.argsort([entry % len(axis) for entry in axis]))


# renorm


def slice_totals(x, axis):
    """The sum of each slice, in a shape that broadcasts over `x`."""
    slices = np.moveaxis(x, axis, 0).reshape(x.shape[axis], -1)
    totals = np.ascontiguousarray(slices).sum(axis=1)  # only this way does NumPy sum pairwise
    return totals.reshape(-1, *[1] * (x.ndim - 1 - axis % x.ndim))


def slice_norms(x, p, axis):
    others = tuple(dimension for dimension in range(x.ndim) if dimension != axis % x.ndim)
    largest = np.abs(x).max(axis=others, keepdims=True)
    if p == math.inf:
        return largest
    # Scaled down, the powers cannot overflow; and by a power of two, small sums stay exact.
    scale = largest if p > 100 else 2.0 ** np.floor(np.log2(largest))
    norms = scale * slice_totals(np.abs(x / scale) ** p, axis) ** (1 / p)
    return np.where(np.isfinite(largest) & (largest > 0), norms, largest)


def renorm(x, p, axis, max_norm):
    if not x.size:
        return x.copy()
    norms = slice_norms(wide(x), p, axis)
    return np.where(norms > max_norm, wide(x) * (max_norm / norms), x).astype(x.dtype)


def renorm_grad(x, out_grad, p, axis, max_norm):
    if not x.size:
        return x.copy()
    values, upstream = wide(x), wide(out_grad)
    norms = slice_norms(values, p, axis)
    if p == math.inf:
        largest = np.abs(values) == norms
        slope = np.sign(values) * largest / slice_totals(largest, axis)
    else:
        slope = np.sign(values) * np.abs(values / norms) ** (p - 1)
        slope[values == 0] = 1 if p == 1 else 0
    scaled = max_norm / norms * (upstream - slope * slice_totals(values / norms * upstream, axis))
    x_grad = np.where(norms > max_norm, scaled, upstream if max_norm else 0)
    return np.where(slice_totals(~np.isfinite(x), axis), np.nan, x_grad).astype(x.dtype)
