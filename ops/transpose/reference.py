"""transpose as it is defined."""

import numpy as np

from oprun.core.tensors import Array, Shape


def transpose(x: Array, axis: Shape) -> Array:
    return np.transpose(x, axis).copy()


def transpose_grad(out_grad: Array, axis: Shape) -> Array:
    return np.moveaxis(out_grad, range(out_grad.ndim), axis).copy()
