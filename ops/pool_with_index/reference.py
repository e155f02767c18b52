"""Max pooling with positions, as it is defined."""

import math
from typing import Any

import numpy as np

from oprun.core.tensors import Array, widen

from ..pool.reference import EMPTY_WINDOW_MAX, out_lengths, spans, to_planes, windows


def max_pool_with_index(x: Array, **attrs: Any) -> dict[str, Array]:
    planes, axes = to_planes(x), spans(x.shape[2:], **attrs)
    shape = (*x.shape[:2], *out_lengths(axes))
    out = np.full((len(planes), math.prod(shape[2:])), EMPTY_WINDOW_MAX)
    mask = np.full(out.shape, -1, dtype=np.int32)
    for position, cells, _ in windows(axes, len(planes)):
        if cells.size:
            values = planes.take(cells, axis=1)
            largest = np.fmax.reduce(values, axis=-1)  # skips NaN, unless there is nothing else
            first = (values == largest[..., None]).argmax(axis=-1)
            out[:, position] = largest
            mask[:, position] = cells[np.arange(len(cells)), first]
    return {"out": out.reshape(shape).astype(x.dtype), "mask": mask.reshape(shape)}


def max_pool_with_index_grad(x: Array, mask: Array, out_grad: Array) -> Array:
    x_grad = np.zeros((*x.shape[:2], math.prod(x.shape[2:])))
    named = mask >= 0
    batch, channel, *_ = np.nonzero(named)
    np.add.at(x_grad, (batch, channel, mask[named]), widen(out_grad)[named])
    return x_grad.reshape(x.shape).astype(out_grad.dtype)
