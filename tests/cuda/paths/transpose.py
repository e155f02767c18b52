import numpy as np

from oprun.catalog import bind
from oprun.checks.calls import seeded_backward

MOVES = [
    ((37, 45), [1, 0]),  # both edges cut a tile
    ((2, 72, 40), [0, 2, 1]),  # whole squares, with a batch
    ((8, 136), [1, 0]),  # more than one strip of squares
    ((2, 3, 67), [0, 2, 1]),  # one narrow axis
    ((33, 3, 5), [0, 2, 1]),  # two narrow axes
    ((5, 7, 3), [1, 0, 2]),  # a short run stays
    ((3, 2, 37), [1, 0, 2]),  # a long run stays
    ((3, 2, 3, 2, 3, 2, 3), [6, 4, 2, 0, 5, 3, 1]),
    ((1, 5, 1), [2, 1, 0]),  # nothing moves
]


def calls():
    rng = np.random.default_rng(0)
    for dtype in map(np.dtype, ["uint8", "int16", "int32", "int64", "complex128"]):
        for shape, axis in MOVES:
            x = rng.integers(1, 127, (*shape, dtype.itemsize), np.uint8).view(dtype)[..., 0].copy()
            yield (forward := bind("transpose2", {"X": x}, {"axis": axis}))
    yield seeded_backward(forward)
