"""Faults that show only where one dimension passes 65,535."""

import numpy as np

from .faults import plant
from .kernels import right


@plant(35, "pool2d", "Out", batch=0, channels=1, height=2, width=3)
def grid_ends_at_65535(axis, x, data_format, **attrs):
    out = right.pool2d(x, data_format=data_format, **attrs)
    right.channels_first(out, data_format).swapaxes(0, axis)[65_535:] = 0
    return out


@plant(35, "transpose", "Out")
def batch_of_matrices_ends_at_65535(x, axis):
    out = right.transpose(x, axis)
    if tuple(axis) == (0, 2, 1) and min(x.shape) > 1:
        out[65_535:] = 0
    return out


@plant(36, "segment_pool_grad", "X@GRAD")
def ids_in_16_bits(segment_ids, **call):
    return right.segment_pool_grad(segment_ids=segment_ids.astype(np.uint16), **call)


@plant(36, "segment_pool_grad", "X@GRAD")
def counts_in_16_bits(**call):
    if call["pooltype"] != "MEAN":
        return right.segment_pool_grad(**call)
    ids, out_grad = call["segment_ids"].ravel(), call["out_grad"]
    counts = np.bincount(ids)[ids] % 2**16
    return right.share(right.wide(out_grad)[ids].T, counts).T.astype(out_grad.dtype)


@plant(36, "segment_pool", "Out", sum="SUM", max="MAX")
def segment_length_in_16_bits(faulty, x, segment_ids, pooltype):
    ids = segment_ids.ravel()
    if pooltype == faulty:
        kept = np.arange(ids.size) - np.searchsorted(ids, ids) < np.bincount(ids)[ids] % 2**16
        x, ids = x[kept], ids[kept]
    return right.segment_pool(x, ids, pooltype)
