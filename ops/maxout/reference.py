"""maxout as it is defined."""

import numpy as np

from oprun.core.tensors import Array, widen


def _grouped(x: Array, groups: int, axis: int) -> Array:
    """`x` with its channels last, split into (output channel, member of the group)."""
    values = np.moveaxis(widen(x), axis, -1)
    return values.reshape(*values.shape[:-1], -1, groups)


def maxout(x: Array, groups: int, axis: int) -> Array:
    largest: Array = _grouped(x, groups, axis).max(axis=-1)
    return np.moveaxis(largest, -1, axis).astype(x.dtype)


def maxout_grad(x: Array, out: Array, out_grad: Array, groups: int, axis: int) -> Array:
    matches = _grouped(x, groups, axis) == _grouped(out, 1, axis)
    first = matches & (matches.cumsum(axis=-1) == 1)
    x_grad = np.where(first, _grouped(out_grad, 1, axis), 0.0)
    return np.moveaxis(x_grad.reshape(*x_grad.shape[:-2], -1), -1, axis).astype(x.dtype)
