"""Signatures and inference of renorm and its gradient."""

from oprun.core.attributes import AttrType
from oprun.core.errors import InputError
from oprun.core.kernel import Kernel
from oprun.core.tensors import Meta, dtypes

from ..validation import require_like_output, resolved_axis, wrap_axis
from . import networks, reference, samples, tolerance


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


RENORM = Kernel(
    name="renorm",
    resolve=resolved_axis,
    inputs=("x",),
    attrs={"p": AttrType.FLOAT, "axis": AttrType.INT, "max_norm": AttrType.FLOAT},
    dtypes=dtypes("float32 float64"),
    reference=reference.renorm,
    infer=infer,
    tolerance=tolerance.renorm,
    sample=samples.renorm,
    workloads=samples.WORKLOADS,
    layers=networks.LAYERS,
)

KERNELS = (
    RENORM,
    RENORM.gradient(
        inputs=("x", "out_grad"),
        outputs=("x_grad",),
        reference=reference.renorm_grad,
        infer=infer_grad,
        tolerance=tolerance.renorm_grad,
    ),
)
