"""Every reduction in every dtype, on layouts that take turns."""

import numpy as np

from oprun import catalog
from oprun.checks.calls import backward
from oprun.mapping import LegacyCall
from oprun.sampling import Draw
from oprun.tensors import INDICES

REDUCTIONS = ("assign", "add", "mean", "mul", "amax", "amin")
# The shapes of Input, Index and Value, and the axis.
LAYOUTS = [
    ((3, 5), (3, 9), (3, 9), 1),
    ((2, 3, 5), (2, 6, 5), (2, 6, 5), -2),
    ((29,), (40,), (40,), 0),
    ((3, 4, 3), (2, 7, 2), (3, 8, 2), 1),
    ((4, 2, 3), (7, 2, 3), (7, 2, 3), 0),
]


def calls():
    draw = Draw(0)
    for number, dtype in enumerate(catalog.kernels()["put_along_axis"].dtypes):

        def small(shape, dtype=dtype):
            return draw.rng.integers(-3, 4, shape).astype(dtype)

        # One layout cannot be tiled, so what has tile kernels of its own gets two turns.
        for turn, reduce in enumerate((None, "add", "assign", None, *REDUCTIONS), number):
            shape, index_shape, value_shape, axis = LAYOUTS[turn % len(LAYOUTS)]
            index = draw.rng.integers(-shape[axis], shape[axis], index_shape, INDICES[turn % 2])
            inputs, attrs = {"Input": small(shape), "Index": index}, {"Axis": axis}
            if reduce is not None:
                inputs["Value"] = small(value_shape)
                attrs |= {"Reduce": reduce, "Include_self": number % 2 == 0}
            if dtype == np.float64 and reduce in ("add", "mean"):
                inputs["Value"] /= 7
            forward = LegacyCall("put_along_axis" if reduce else "take_along_axis", inputs, attrs)
            yield from (forward, backward(forward, small))
