"""Every reduction in every dtype, on layouts that take turns."""

import numpy as np

from oprun import catalog
from oprun.catalog import bind
from oprun.checks.calls import backward
from oprun.core.tensors import INDICES
from oprun.sampling import Draw

REDUCTIONS = ("assign", "add", "mean", "mul", "amax", "amin")
# The shapes of Input, Index and Value, and the axis.
TILED = [
    ((3, 5), (3, 9), (3, 9), 1),
    ((2, 3, 5), (2, 6, 5), (2, 6, 5), -2),
    ((29,), (40,), (40,), 0),
    ((4, 2, 3), (7, 2, 3), (7, 2, 3), 0),
]
CORNER = ((3, 4, 3), (2, 7, 2), (3, 8, 2), 1)


def in_turn(reductions, layouts, first):
    return [(name, layouts[turn % len(layouts)]) for turn, name in enumerate(reductions, first)]


def calls():
    draw = Draw(0)
    for number, dtype in enumerate(catalog.kernels()["put_along_axis"].dtypes):

        def small(shape, dtype=dtype):
            return draw.rng.integers(-3, 4, shape).astype(dtype)

        plans = [(None, CORNER), *in_turn((None, "add", "assign"), TILED, number)]
        plans += in_turn(REDUCTIONS, [*TILED, CORNER], number)
        for turn, (reduce, (shape, index_shape, value_shape, axis)) in enumerate(plans, number):
            index = draw.rng.integers(-shape[axis], shape[axis], index_shape, INDICES[turn % 2])
            inputs, attrs = {"Input": small(shape), "Index": index}, {"Axis": axis}
            if reduce is not None:
                inputs["Value"] = small(value_shape)
                attrs |= {"Reduce": reduce, "Include_self": number % 2 == 0}
            if dtype == np.float64 and reduce in ("add", "mean"):
                inputs["Value"] /= 7
            forward = bind("put_along_axis" if reduce else "take_along_axis", inputs, attrs)
            yield from (forward, backward(forward, small))
