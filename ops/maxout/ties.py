"""Any of a group's equal maxima may get its gradient."""

from collections.abc import Iterator, Mapping

import numpy as np

from oprun.core.tensors import Array


def maxout_grad(
    x: Array, out: Array, out_grad: Array, groups: int, axis: int, actual: Mapping[str, Array]
) -> Iterator[Array]:
    def grouped(tensor: Array) -> Array:
        return np.moveaxis(tensor, axis, -1).reshape(*np.moveaxis(out, axis, -1).shape, -1)

    tied = grouped(x) == grouped(out)
    received = grouped(actual["x_grad"]) != 0
    winner = np.arange(groups) == (tied * (1 + received)).argmax(axis=-1, keepdims=True)
    x_grad = np.where(tied & winner, grouped(out_grad), 0)
    yield np.moveaxis(x_grad.reshape(*x_grad.shape[:-2], -1), -1, axis).astype(x.dtype)
