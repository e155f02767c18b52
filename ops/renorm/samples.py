"""Generated calls and benchmark workloads for renorm."""

import math
from functools import partial

import numpy as np

from oprun.core.tensors import Array, DType
from oprun.sampling import Draw, Sample, Workload
from oprun.sampling.draw import STRETCHED_AXES
from oprun.sampling.values import MODERATE, ONE_SCALE

from . import reference

WORKLOADS = (Workload("renorm", (64, 256, 1024), {"p": 2.0, "axis": 1, "max_norm": 100.0}),)


def renorm(draw: Draw, dtype: DType) -> Sample:
    long = draw.budget >= 2000 and draw.flag("long slices", 5)
    p = draw.pick("p", [2.0, 2.0, 2.0, 1.0, 1.0, 3.0, 4.0, 1.5, 2.3, 0.5, 20.0, math.inf, math.inf])
    if draw.stretched:
        rank, long_axis, axis = draw.in_turn("stretched", STRETCHED_AXES)
        x = draw.values(draw.stretched_shape(rank, long_axis), dtype)
        # A limit that clips nothing would hide a wrong norm.
        attrs = {"p": p, "axis": axis, "max_norm": _among_norms(draw, x, p, axis)}
        return Sample({"x": x}, attrs)
    if long:
        slices = draw.integer(1, 2)
        axis = draw.axis(2)
        x = np.moveaxis(draw.summands((slices, draw.budget // slices), dtype), 0, axis).copy()
    else:
        rank = draw.rank()
        axis = draw.axis(rank)
        x = draw.values(draw.shape(rank), dtype, ONE_SCALE)
    # Only norms that every way of computing them gets exactly can equal one of these.
    max_norm = draw.pick("max_norm", [None, None, None, None, None, 1.0, 0.3, 5.1, 0.0, math.inf])
    if max_norm is None:
        max_norm = _among_norms(draw, x, p, axis)
    attrs = {"p": p, "axis": axis, "max_norm": max_norm}
    return Sample({"x": x}, attrs, upstream=partial(draw.values, among=MODERATE))


def _among_norms(draw: Draw, x: Array, p: float, axis: int) -> float:
    """A limit that leaves slices on both sides of it, some of them barely."""
    with np.errstate(all="ignore"):
        norms = reference.norms(reference.slices(x, axis), p) if x.size else np.zeros(0)
    norms = np.sort(norms[(norms > 1e-12) & (norms < 1e12)])
    if not norms.size:
        return 1.0
    middle = float(norms[norms.size // 2])
    if p == math.inf and not draw.smooth and draw.flag("at the limit", 3):
        return float(np.float32(middle))
    return float(f"{middle * draw.choice([0.6173, 0.9713, 0.9997]):.7g}")
