"""segment_pool. No call meets more than one of the rows that change its values."""

import math

import numpy as np

from oprun.differences import Outline
from oprun.imitation import Faults, Model, Outputs
from oprun.tensors import Array, DType

from .arithmetic import running_sum


def _converted(values: Array, dtype: DType, release: str) -> Array:
    """2.6.2 makes a float16 by dropping a float32's last bits."""
    rounded = values.astype(dtype)
    if dtype != np.float16 or release != "2.6.2":
        return rounded
    too_large = (np.abs(rounded) > np.abs(values)) & np.isfinite(rounded)
    return np.where(too_large, np.nextafter(rounded, np.float16(0)), rounded)


def _sum(rows: Array, release: str) -> Array:
    if rows.dtype != np.float16:
        return running_sum(rows.T, rows.dtype)
    total = np.zeros(rows.shape[1], np.float16)
    for row in rows:
        total = _converted(total.astype(np.float32) + row, rows.dtype, release)
    return total


def _divided(values: Array, counts: Array, release: str) -> Array:
    working = np.promote_types(values.dtype, np.float32)
    divisors = _converted(counts.astype(working), values.dtype, release)
    return _converted(values.astype(working) / divisors, values.dtype, release)


def _extreme(rows: Array, largest: bool) -> Array:
    """Whatever came before a NaN is forgotten."""
    result = rows[0]
    for row in rows[1:]:
        result = np.where(result > row if largest else result < row, result, row)
    return np.asarray(result)


def segment_pool(call: Outline, faults: Faults) -> Outputs:
    outputs, pooltype = faults.plain(), call.attrs["pooltype"]
    x = call.data["x"].reshape(call.x.shape[0], math.prod(call.x.shape[1:]))
    out = np.zeros((len(outputs["out"]), x.shape[1]), x.dtype)
    segments = np.unique(call.data["segment_ids"].ravel(), return_index=True, return_counts=True)
    for segment, start, count in zip(*segments, strict=True):
        rows = x[start : start + count]
        if pooltype in ("MAX", "MIN"):
            out[segment] = _extreme(rows, pooltype == "MAX")
        else:
            out[segment] = _sum(rows, faults.release)
        if pooltype == "MEAN":
            out[segment] = _divided(out[segment], np.asarray(count), faults.release)
    return {**outputs, "out": out.reshape(outputs["out"].shape)}


def segment_pool_grad(call: Outline, faults: Faults) -> Outputs:
    ids = call.data["segment_ids"].ravel()
    g = call.data["out_grad"][ids]
    if "T19" in faults:
        return {"x_grad": (call.data["x"] == call.data["out"][ids]).astype(g.dtype) * g}
    if call.attrs["pooltype"] == "MEAN":
        counts = np.bincount(ids)[ids].reshape(-1, *[1] * (g.ndim - 1))
        return {"x_grad": _divided(g, counts, faults.release)}
    return faults.plain()


MODELS: dict[str, Model] = {"segment_pool": segment_pool, "segment_pool_grad": segment_pool_grad}
