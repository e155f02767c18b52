"""pool2d, pool3d and their gradients on the CPU."""

from typing import Any

from oprun.kernel import implements
from oprun.tensors import Array

from ..windows import resolve_windows
from . import cpu_pooling
from .cpu_geometry import geometry_of
from .cpu_reductions import AVERAGE, MAX


@implements("pool2d", "pool3d", "pool2d_double_grad")
def pool(x: Array, out: Array, pooling_type: str, **attrs: Any) -> None:
    g = geometry_of(resolve_windows(x.shape, **attrs))
    cpu_pooling.pool(g, MAX if pooling_type == "max" else AVERAGE, x, out)


@implements("pool2d_grad", "pool3d_grad")
def pool_grad(
    x: Array, out: Array, out_grad: Array, x_grad: Array, pooling_type: str, **attrs: Any
) -> None:
    g = geometry_of(resolve_windows(x.shape, **attrs))
    if pooling_type == "max":
        cpu_pooling.max_grad(g, x, out, out_grad, x_grad)
    else:
        cpu_pooling.average_grad(g, out_grad, x_grad)
