"""transpose as it is defined."""

import numpy as np

from oprun.kernel import implements
from oprun.tensors import Array, Shape


@implements("transpose")
def transpose(x: Array, axis: Shape) -> Array:
    return np.transpose(x, axis).copy()


@implements("transpose_grad")
def transpose_grad(out_grad: Array, axis: Shape) -> Array:
    return np.moveaxis(out_grad, range(out_grad.ndim), axis).copy()
