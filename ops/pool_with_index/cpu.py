"""Max pooling with positions, and its gradient, on the CPU."""

from typing import Any

from oprun.core.kernel import Step, plans
from oprun.core.tensors import Meta

from ..pool import cpu_pooling, cpu_scatter
from ..pool.cpu_geometry import geometry_of
from ..pool.cpu_reductions import ARGMAX
from ..windows import resolve_windows


@plans("max_pool2d_with_index", "max_pool3d_with_index")
def max_pool_with_index(x: Meta, out: Meta, mask: Meta, **attrs: Any) -> Step:
    return cpu_pooling.plan(geometry_of(resolve_windows(x.shape, **attrs)), ARGMAX, x.dtype)


@plans("max_pool2d_with_index_grad", "max_pool3d_with_index_grad", checks_values=True)
def max_pool_with_index_grad(mask: Meta, out_grad: Meta, x_grad: Meta) -> Step:
    return cpu_scatter.plan(mask, x_grad, planes=x_grad.shape[0] * x_grad.shape[1])
