"""Max pooling with positions, one window at a time."""

import math
from typing import Any

import numpy as np

from oprun.kernel import implements
from oprun.tensors import Array, widen

from ..pool.reference import EMPTY_WINDOW_MAX, cells_of, spans, windows


@implements("max_pool2d_with_index", "max_pool3d_with_index")
def max_pool_with_index(x: Array, **attrs: Any) -> tuple[Array, Array]:
    values, plane = widen(x), x.shape[2:]
    offsets = np.arange(math.prod(plane)).reshape(plane)
    by_axis = spans(plane, **attrs)
    out = np.full((*x.shape[:2], *map(len, by_axis)), EMPTY_WINDOW_MAX)
    mask = np.full(out.shape, -1, dtype=np.int32)
    for window in windows(by_axis):
        cells = cells_of(values, window)
        if cells.size:
            largest = np.fmax.reduce(cells, axis=-1)  # skips NaN, unless there is nothing else
            first = (cells == largest[..., None]).argmax(axis=-1)
            out[window.position] = largest
            mask[window.position] = offsets[window.cells].ravel()[first]
    return out.astype(x.dtype), mask


@implements("max_pool2d_with_index_grad", "max_pool3d_with_index_grad")
def max_pool_with_index_grad(x: Array, mask: Array, out_grad: Array) -> Array:
    x_grad = np.zeros((*x.shape[:2], math.prod(x.shape[2:])))
    named = mask >= 0
    batch, channel, *_ = np.nonzero(named)
    np.add.at(x_grad, (batch, channel, mask[named]), widen(out_grad)[named])
    return x_grad.reshape(x.shape).astype(out_grad.dtype)
