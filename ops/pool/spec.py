"""Signatures and inference of pool2d, pool3d, their gradients and the double grad."""

from functools import partial
from typing import Any

from oprun.core.attributes import AttrType
from oprun.core.errors import InputError
from oprun.core.kernel import Kernel
from oprun.core.tensors import FLOATS, Meta

from ..validation import require_choice, require_like_output, require_rank
from ..windows import resolve_windows
from . import reference, samples, ties, tolerance

ATTRS = {
    "kernel_size": AttrType.INTS,
    "strides": AttrType.INTS,
    "paddings": AttrType.INTS,
    "ceil_mode": AttrType.BOOL,
    "exclusive": AttrType.BOOL,
    "data_format": AttrType.STRING,
    "pooling_type": AttrType.STRING,
    "global_pooling": AttrType.BOOL,
    "adaptive": AttrType.BOOL,
    "padding_algorithm": AttrType.STRING,
}


def infer(rank: int, x: Meta, pooling_type: str, **attrs: Any) -> dict[str, Meta]:
    require_rank("x", x, rank + 2)
    require_choice("pooling_type", pooling_type, ("max", "avg"))
    return {"out": Meta(resolve_windows(x.shape, **attrs).out_shape, x.dtype)}


def infer_grad(rank: int, x: Meta, out: Meta, out_grad: Meta, **attrs: Any) -> dict[str, Meta]:
    require_like_output(infer(rank, x, **attrs)["out"], out=out, out_grad=out_grad)
    return {"x_grad": x}


def infer_double_grad(x: Meta, **attrs: Any) -> dict[str, Meta]:
    outputs = infer(2, x, **attrs)
    if attrs["pooling_type"] != "avg":
        raise InputError("the double grad exists only for `pooling_type` avg")
    return outputs


def _pool(rank: int) -> tuple[Kernel, Kernel]:
    forward = Kernel(
        name=f"pool{rank}d",
        inputs=("x",),
        attrs=ATTRS,
        dtypes=FLOATS,
        infer=partial(infer, rank),
        reference=reference.pool,
        tolerance=tolerance.pool,
        sample=partial(samples.pool, rank),
        workloads=samples.WORKLOADS[rank],
    )
    return forward, forward.gradient(
        inputs=("x", "out", "out_grad"),
        outputs=("x_grad",),
        infer=partial(infer_grad, rank),
        reference=reference.pool_grad,
        ties=ties.pool_grad,
        tolerance=tolerance.pool_grad,
        unread=lambda pooling_type: ("x", "out") if pooling_type == "avg" else (),
    )


POOL2D, POOL2D_GRAD = _pool(2)
DOUBLE_GRAD = POOL2D.gradient(
    name="pool2d_double_grad", gradient_of=POOL2D_GRAD.name, infer=infer_double_grad
)

KERNELS = (POOL2D, POOL2D_GRAD, DOUBLE_GRAD, *_pool(3))
