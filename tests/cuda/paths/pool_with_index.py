"""Gradients whose Mask is the forward op's, and ones whose Mask strays from its windows."""

import math

from oprun.catalog import bind
from oprun.core.tensors import FLOATS
from oprun.sampling import Draw
from tests.cuda.paths.pool import CHANNELS_FIRST, VOLUME, with_gradient


def calls():
    draw = Draw(0)
    for dtype in FLOATS:
        for shape, attrs in (CHANNELS_FIRST[1], VOLUME):
            op = f"max_pool{len(shape) - 2}d_with_index"
            _, gradient = with_gradient(op, draw.values(shape, dtype), attrs, draw)
            yield gradient
            mask = gradient.inputs["Mask"]
            strays = draw.rng.integers(-1, math.prod(shape[2:]), mask.shape, mask.dtype)
            yield bind(gradient.op, {**gradient.inputs, "Mask": strays}, attrs)
