"""Max pooling with positions, and its gradient, on the CPU."""

from typing import Any

from oprun.core.kernel import Step, plans
from oprun.core.tensors import Meta

from ...windows import resolve_windows
from . import pooling, scatter
from .geometry import geometry_of
from .reductions import ARGMAX


@plans("max_pool2d_with_index", "max_pool3d_with_index")
def max_pool_with_index(x: Meta, out: Meta, mask: Meta, **attrs: Any) -> Step:
    return pooling.plan(geometry_of(resolve_windows(x.shape, **attrs)), ARGMAX, x.dtype)


@plans("max_pool2d_with_index_grad", "max_pool3d_with_index_grad", checks_values=True)
def max_pool_with_index_grad(mask: Meta, out_grad: Meta, x_grad: Meta) -> Step:
    return scatter.plan(mask, x_grad, planes=x_grad.shape[0] * x_grad.shape[1])
