"""Extremes are exact; sums and means are bounded by their rows."""

import numpy as np

from oprun.core.tensors import Array, widen
from oprun.core.tolerance import SELECTED, Tolerance, rounding_error, summed

from . import reference

DIVISION_ROUNDINGS = 1
COUNT_OFFSET = 2e-12
"""Paddle's GPU kernel counts from 1e-12, which rounding can double, and divides by that count."""


def _with_count_offset(bound: Tolerance, counts: Array, magnitude: Array) -> Tolerance:
    shift = COUNT_OFFSET / np.maximum(counts, 1) * np.nan_to_num(magnitude)
    return bound._replace(error=bound.error + shift)


def segment_pool(x: Array, segment_ids: Array, pooltype: str) -> dict[str, Tolerance]:
    if pooltype in ("MAX", "MIN"):
        return {"out": SELECTED}
    magnitude = reference.segment_pool(np.abs(widen(x)), segment_ids, pooltype)["out"]
    terms = reference.counts(segment_ids, x.ndim)
    if pooltype == "SUM":
        return {"out": summed(x.dtype, terms, magnitude)}
    bound = summed(x.dtype, terms, magnitude, DIVISION_ROUNDINGS)
    if x.dtype != np.float64:  # any other type rounds the offset away
        return {"out": bound, "summed_ids": SELECTED}
    return {
        "out": _with_count_offset(bound, terms, magnitude),
        "summed_ids": Tolerance(COUNT_OFFSET * (terms.reshape(-1, 1) > 0)),
    }


def segment_pool_grad(
    x: Array, segment_ids: Array, out: Array, out_grad: Array, pooltype: str
) -> dict[str, Tolerance]:
    if pooltype != "MEAN":
        return {"x_grad": SELECTED}
    magnitude = reference.segment_pool_grad(x, segment_ids, out, np.abs(widen(out_grad)), pooltype)
    bound = Tolerance(rounding_error(x.dtype, DIVISION_ROUNDINGS, magnitude))
    if x.dtype == np.float64:
        counts = reference.counts(segment_ids, x.ndim)[segment_ids.ravel()]
        bound = _with_count_offset(bound, counts, magnitude)
    return {"x_grad": bound}
