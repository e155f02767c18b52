"""Channels in packs and out of them, and groups both few and many."""

from oprun.core.tensors import FLOATS
from oprun.sampling import Draw
from tests.cuda.paths.pool import with_gradient

CASES = [((2, 6, 2, 4), 3, 1), ((1, 4, 3, 3), 2, 1), ((1, 3, 4, 6), 2, 3), ((2, 1, 4, 14), 7, -1)]


def calls():
    draw = Draw(0)
    for dtype in FLOATS:
        for shape, groups, axis in CASES:
            attrs = {"groups": groups, "axis": axis}
            yield from with_gradient("maxout", draw.values(shape, dtype), attrs, draw)
