"""Extremes and counts are exact; sums and means are bounded by their rows."""

import numpy as np

from oprun.tensors import Array, widen
from oprun.tolerance import SELECTED, Tolerance, rounding_error, summed

from . import reference

DIVISION_ROUNDINGS = 1


def segment_pool(x: Array, segment_ids: Array, pooltype: str) -> dict[str, Tolerance]:
    if pooltype in ("MAX", "MIN"):
        return {"out": SELECTED}
    magnitude = reference.segment_pool(np.abs(widen(x)), segment_ids, pooltype)[0]
    terms = reference.counts(segment_ids, x.ndim)
    extra = DIVISION_ROUNDINGS * (pooltype == "MEAN")
    return {"out": summed(x.dtype, terms, magnitude, extra), "summed_ids": SELECTED}


def segment_pool_grad(
    x: Array, segment_ids: Array, out: Array, out_grad: Array, pooltype: str
) -> dict[str, Tolerance]:
    if pooltype != "MEAN":
        return {"x_grad": SELECTED}
    magnitude = reference.segment_pool_grad(x, segment_ids, out, np.abs(widen(out_grad)), pooltype)
    return {"x_grad": Tolerance(rounding_error(x.dtype, DIVISION_ROUNDINGS, magnitude))}
