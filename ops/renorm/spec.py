"""Signatures and inference of renorm and its gradient."""

import math

import numpy as np

from oprun.errors import InputError
from oprun.kernel import AttrType, Kernel
from oprun.sampling import Draw, Sample, Workload
from oprun.tensors import MAX_RANK, DType, Meta, dtypes

from ..validation import require_like_output, wrap_axis
from . import reference, tolerance


def infer(x: Meta, p: float, axis: int, max_norm: float) -> dict[str, Meta]:
    wrap_axis(axis, x.ndim)
    if not p > 0:
        raise InputError(f"`p` must be greater than 0, not {p:g}")
    if not max_norm >= 0:
        raise InputError(f"`max_norm` must be 0 or more, not {max_norm:g}")
    return {"out": x}


def infer_grad(x: Meta, out_grad: Meta, p: float, axis: int, max_norm: float) -> dict[str, Meta]:
    require_like_output(infer(x, p, axis, max_norm)["out"], out_grad=out_grad)
    return {"x_grad": x}


def sample(draw: Draw, dtype: DType) -> Sample:
    rank = draw.integer(1, 3) if draw.chance(0.85) else draw.integer(4, MAX_RANK)
    x, axis = draw.values(draw.shape(rank), dtype), draw.axis(rank)
    p = draw.choice([2.0, 2.0, 1.0, 1.0, 3.0, 1.5, 0.5, 20.0, math.inf])
    max_norm = draw.choice([1.0, 0.1, 5.0, 0.0, math.inf])
    if x.size and draw.chance(0.6):
        # A limit among the norms leaves slices on both sides of it.
        with np.errstate(all="ignore"):
            middle = float(np.median(reference.norms(reference.slices(x, axis), p)))
        if 1e-12 < middle < 1e12:
            max_norm = float(f"{middle * 0.97:.3g}")
    return Sample({"x": x}, {"p": p, "axis": axis, "max_norm": max_norm})


RENORM = Kernel(
    name="renorm",
    inputs=("x",),
    attrs={"p": AttrType.FLOAT, "axis": AttrType.INT, "max_norm": AttrType.FLOAT},
    outputs=("out",),
    dtypes=dtypes("float32 float64"),
    infer=infer,
    tolerance=tolerance.renorm,
    sample=sample,
    workloads=(Workload("renorm", (64, 256, 1024), {"p": 2.0, "axis": 1, "max_norm": 100.0}),),
)

KERNELS = (
    RENORM,
    RENORM.gradient(
        inputs=("x", "out_grad"),
        outputs=("x_grad",),
        infer=infer_grad,
        tolerance=tolerance.renorm_grad,
    ),
)
