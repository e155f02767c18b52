import itertools
import math

import numpy as np

from oprun.catalog import bind
from oprun.checks.calls import seeded_backward
from oprun.sampling import normal


def with_gradient(x, p, axis, max_norm):
    forward = bind("renorm", {"X": x}, {"p": p, "axis": axis, "max_norm": max_norm})
    return forward, seeded_backward(forward)


def calls():
    rng = np.random.default_rng(0)
    dtypes = [np.dtype("float32"), np.dtype("float64")]
    for dtype, inner, p in itertools.product(dtypes, [3, 4], [2, 1, 2.5, 20, math.inf]):
        # The slices: over the limit, under it, all zero, with NaN, with inf, and with one zero.
        x = normal(rng, (3, 6, inner), dtype) * np.array([9, 1e-3, 0, 1, 1, 9], dtype)[:, None]
        x[1, 3:, 1] = np.nan, np.inf, 0
        yield from with_gradient(x, p, 1, 1.0)
    # Teams of a whole block; a single slice; slices that lie side by side.
    for shape, axis in [((2, 2, 601), 1), ((5, 1, 52), -2), ((70, 3), -1)]:
        yield from with_gradient(normal(rng, shape, dtypes[0]), 2, axis, 1.0)
