"""Max pooling with positions, and its gradient, on the CPU."""

from typing import Any

from oprun.kernel import implements
from oprun.tensors import Array

from ..pool.cpu_geometry import geometry_of
from ..pool.cpu_pooling import pool
from ..pool.cpu_reductions import ARGMAX
from ..pool.cpu_scatter import scatter
from ..windows import resolve_windows


@implements("max_pool2d_with_index", "max_pool3d_with_index")
def max_pool_with_index(x: Array, out: Array, mask: Array, **attrs: Any) -> None:
    pool(geometry_of(resolve_windows(x.shape, **attrs)), ARGMAX, x, out, mask)


@implements("max_pool2d_with_index_grad", "max_pool3d_with_index_grad", checks_values=True)
def max_pool_with_index_grad(mask: Array, out_grad: Array, x_grad: Array) -> None:
    scatter(mask, out_grad, x_grad, planes=x_grad.shape[0] * x_grad.shape[1])
