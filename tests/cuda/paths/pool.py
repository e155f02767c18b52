"""Calls that between them reach every pooling kernel."""

import math

import numpy as np

from oprun.catalog import bind
from oprun.checks.calls import backward
from oprun.core.tensors import FLOATS
from oprun.sampling import Draw


def sliding(size, stride, padding):
    return {"ksize": size, "strides": stride, "paddings": padding}


CHANNELS_FIRST = [
    ((1, 5, 5, 8), sliding([3, 3], [2, 2], [1, 1])),
    # Rows that start anywhere in a pack, and windows that lie wholly in the padding.
    ((2, 4, 3, 11), sliding([2, 2], [1, 2], [2, 3])),
    # A tensor that ends in less than a pack.
    ((1, 3, 5, 7), {"ksize": [1, 1], "global_pooling": True}),
]
CHANNELS_LAST = [((2, 3, 5, 8), sliding([2, 5], [1, 2], [0, 1]) | {"data_format": "NHWC"})]
VOLUME = ((1, 2, 3, 4, 5), {"ksize": [2, 3, 7], "adaptive": True})
# Channels in packs and out of them, and groups both few and many.
MAXOUTS = [((2, 6, 2, 4), 3, 1), ((1, 4, 3, 3), 2, 1), ((1, 3, 4, 6), 2, 3), ((2, 1, 4, 14), 7, -1)]


def with_gradient(op, x, attrs, draw):
    forward = bind(op, {"X": x}, attrs)
    return forward, backward(forward, draw.values)


def _pools():
    draw = Draw(0)
    for dtype in FLOATS:
        volumes = [VOLUME] if dtype == np.float32 else []
        for shape, attrs in CHANNELS_FIRST + CHANNELS_LAST + volumes:
            rank, x = len(shape) - 2, np.round(draw.rng.normal(size=shape) * 3).astype(dtype)
            yield from with_gradient(f"pool{rank}d", x, attrs | {"pooling_type": "avg"}, draw)
            forward, gradient = with_gradient(
                f"pool{rank}d", x, attrs | {"pooling_type": "max"}, draw
            )
            gradient.inputs["Out"].flat[::5] -= 1  # stale
            yield from (forward, gradient)
            if "data_format" not in attrs:
                with_nan = np.where(draw.rng.random(shape) < 0.4, np.nan, x).astype(dtype)
                yield from with_gradient(f"max_pool{rank}d_with_index", with_nan, attrs, draw)


def _masks():
    """Gradients whose Mask is the forward op's, and ones whose Mask strays from its windows."""
    draw = Draw(0)
    for dtype in FLOATS:
        for shape, attrs in (CHANNELS_FIRST[1], VOLUME):
            op = f"max_pool{len(shape) - 2}d_with_index"
            _, gradient = with_gradient(op, draw.values(shape, dtype), attrs, draw)
            yield gradient
            mask = gradient.inputs["Mask"]
            strays = draw.rng.integers(-1, math.prod(shape[2:]), mask.shape, mask.dtype)
            yield bind(gradient.op, {**gradient.inputs, "Mask": strays}, attrs)


def _maxouts():
    draw = Draw(0)
    for dtype in FLOATS:
        for shape, groups, axis in MAXOUTS:
            attrs = {"groups": groups, "axis": axis}
            yield from with_gradient("maxout", draw.values(shape, dtype), attrs, draw)


def calls():
    return [*_pools(), *_masks(), *_maxouts()]
