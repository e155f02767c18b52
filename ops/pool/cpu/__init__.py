"""pool2d, pool3d and their gradients on the CPU."""

from typing import Any

from oprun.core.kernel import Step, plans
from oprun.core.tensors import Meta

from ...windows import resolve_windows
from . import pooling
from .geometry import geometry_of
from .reductions import AVERAGE, MAX


@plans("pool2d", "pool3d", "pool2d_double_grad")
def pool(x: Meta, out: Meta, pooling_type: str, **attrs: Any) -> Step:
    g = geometry_of(resolve_windows(x.shape, **attrs))
    return pooling.plan(g, MAX if pooling_type == "max" else AVERAGE, x.dtype)


@plans("pool2d_grad", "pool3d_grad")
def pool_grad(
    x: Meta, out: Meta, out_grad: Meta, x_grad: Meta, pooling_type: str, **attrs: Any
) -> Step:
    g = geometry_of(resolve_windows(x.shape, **attrs))
    plan = pooling.plan_max_grad if pooling_type == "max" else pooling.plan_average_grad
    return plan(g, x.dtype)
