"""segment_pool as it is defined, one segment at a time."""

import numpy as np

from oprun.core.tensors import Array, widen

from ..reference_math import divide


def counts(segment_ids: Array, rank: int) -> Array:
    """The rows in each segment, shaped to broadcast over an output of `rank`."""
    return np.bincount(segment_ids.ravel()).reshape(-1, *[1] * (rank - 1))


def segment_pool(x: Array, segment_ids: Array, pooltype: str) -> dict[str, Array]:
    summed_ids = counts(segment_ids, 2)
    out = np.zeros((len(summed_ids), *x.shape[1:]), x.dtype)
    segments = np.unique(segment_ids.ravel(), return_index=True, return_counts=True)
    for segment, start, count in zip(*segments, strict=True):
        # NumPy sums accurately only along a contiguous last axis.
        rows = np.ascontiguousarray(np.moveaxis(widen(x[start : start + count]), 0, -1))
        if pooltype in ("MAX", "MIN"):
            result = rows.max(axis=-1) if pooltype == "MAX" else rows.min(axis=-1)
        else:
            total = np.asarray(rows.sum(axis=-1, dtype=rows.dtype))
            result = divide(total, count) if pooltype == "MEAN" else total
        out[segment] = result.astype(x.dtype)
    return {"out": out, "summed_ids": summed_ids.astype(x.dtype)}


def segment_pool_grad(
    x: Array, segment_ids: Array, out: Array, out_grad: Array, pooltype: str
) -> Array:
    ids = segment_ids.ravel()
    x_grad: Array = widen(out_grad)[ids]
    if pooltype == "MEAN":
        x_grad = divide(x_grad, counts(ids, x.ndim)[ids])
    elif pooltype in ("MAX", "MIN"):
        x_grad = np.where(x == out[ids], x_grad, 0)
    return x_grad.astype(out_grad.dtype)
